use super::{ROUTE, assert_refused, parse};

#[test]
fn a_test_that_is_malformed_is_a_mistake() {
    let first = "[[tests]]\nname = 'n'\nsource = 'a'\nexpect.a = 'matched'";
    assert_refused(
        &format!("{ROUTE}\n{first}\n[[tests]]\nname = 'm'\nsource = 'a'"),
        &[
            ("", "keylane.toml:7: `expect` is missing"),
            ("expect = {}", "expects nothing"),
            ("expect.a = 'filterd'", "did you mean `filtered`?"),
            ("expect = 'matched'", "name each route"),
            ("expect.a = { tenent = 'x' }", "did you mean `tenant`?"),
            ("expect.a = {}\nbody = { ref = 'main' }", "JSON goes in quotes"),
            ("expect.a = {}\nheaders = { 'a b' = 'c' }", "cannot name a header"),
            ("expect.a = {}\nkey = ''", "empty"),
        ],
    );
    assert_refused(ROUTE, &[("[tests]\nname = 'n'", "[[tests]]")]);
}

#[test]
fn a_test_that_is_out_of_date_fails_the_check_but_stops_no_service() {
    for (keys, words) in [
        ("source = 'a'\nexpect.gone = {}", "there is no route"),
        ("source = 'b'\nexpect.a = {}", "does not read"),
    ] {
        let config = parse(&format!("{ROUTE}\n[[tests]]\nname = 'n'\n{keys}"));
        assert!(config.defects[0].message.contains(words), "{:?}", config.defects);
    }
}

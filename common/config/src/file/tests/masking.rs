use super::refusal;
use crate::Config;

#[test]
fn no_report_shows_a_secret() {
    for text in [
        "[ingest]\ntokn = 'hunter2'",
        "[ingest]\ntoken = hunter2",
        "[ingest]\ntoken = \"hunter2",
        "[ingest]\ntoken = 'a'\ntoken = 'hunter2'",
        "[ingest]\ntoken = ['hunter2', 5]",
        "[ingest]\ntoken = { value = 'hunter2' }",
        "[ingest]\nhunter2",
        "[ingest]\nopen = 5 # was hunter2",
        "[console]\ntoken = ['hunter2', 5]",
        "[console]\ntoken = 'hunter2'\nusers.ann = { token = 'hunter2' }",
        "[console.users]\nann = 'hunter2'",
        "nats = 'nats://me:hunter2@host'",
        "[nats]\nurl = 'http://me:hunter2@host'",
        "[sources.a]\nverify = { scheme = 'githb', secret = 'a, b = # hunter2' }",
        "[sources.a]\nverify = 'hunter2'",
        "[routes.a]\nhttp = { url = 'ftp://host/hunter2' }",
        "[routes.a]\nhttp = { url = 'https://host/hunter2/{{ body' }",
        "[routes.a]\nhttp = { url = 'https://host', headers = { 'a b' = 'hunter2' } }",
        "[routes.a]\nshell = 'x'\nenv = { A = 'hunter2 {{' }",
        "[ingest]\ntoken = 1234hunter2",
        "[ingest]\ntoken = a,hunter2=b",
        "[ingest]\nhunter2=x",
        "[ingest]\nhunter2==",
        "[ingest]\ntokn = hunter2",
        "[ingest]\ntoken: hunter2",
        "[ingest]\ntoken = [\n  'a'\n  'hunter2',\n]",
        "[ingest]\ntoken = 'a' 'hunter2'",
        "[ingest]\ntoken = { when = 'hunter2' }",
        "[ingest]\napi_key = 'hunter2'",
        "[ingest]\nkey = 'hunter2'",
        "[nats]\nseed = 'hunter2'",
        "[nats]\npasword = ['hunter2']",
        "[nat]\npassword = 'hunter2' x",
        "[sources.a]\nsecret = 'hunter2'",
        "[sources.a]\nverify = { scheme = 'github', key = 'hunter2' }",
        "[sources.a]\nverify = { scheme = 'github, secret = \"hunter2\" }",
        "[sources.a]\nverify = { scheme = \"github, secret = \"hunter2\" }",
        "[sources.a]\ncron = \"\"\"x\ntoken = 'hunter2'",
        "[routes.a]\nhttp = { url = 'https://host', header = 'Authorization: hunter2' }",
        "[routes.a]\nhttp = 'https://host/hunter2'",
        "[routes.a]\nshell = 'x'\nenv.A = \"{{ body.a | nosuch('hunter2') }}\"",
        "[routes.a]\nshell = 'x'\n[routes.a.env]\nsource = 'hunter2 {{'",
        "[routes.a]\nshell = 'x'\nenv = { A = hunter2 }",
        "[defaults]\nenv = { A = 'hunter2', A = 'hunter2' }",
        "telemetry.otlp = 'ftp://me:hunter2@host'",
        "[[tests]]\nheaders = { Authorization = 'hunter2', 'a b' = 1.5 }",
        "[[tests]]\nquery = { token = 'hunter2', a = 1.5 }",
        "tests = [{ query = 'a=b&token=hunter2' }]",
        "[routes]\na = { exec = ['curl', '-H', 'Authorization: Bearer hunter2'], timeout = 5 }",
        "[routes.a]\nexec = 'curl https://host/?api_key=hunter2'",
        "[routes.a]\nshel = 'PGPASSWORD=\"hunter2\" psql'",
    ] {
        let error = refusal(text);
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
}

#[test]
fn a_secret_that_is_written_into_a_command_is_masked() {
    for line in [
        "shell = 'deploy --token hunter2'",
        "shell = 'curl -u admin:hunter2'",
        r#"shell = """curl -d '{"password": "hunter2"}'""""#,
        r#"shell = "curl -d '{\"password\": \"hunter2\"}'""#,
        "shell = 'AWS_SECRET_ACCESS_KEY=/hunter2 run'",
        "shell = 'DB_PASS=!hunter2 run'",
        "shell = 'mysql -h db -phunter2'",
        "shell = 'curl https://host/?key=hunter2'",
        "shell = 'curl https://host/services/T0/B0/hunter2Xq7Lm0Zr4Tb9Kc1Vw'",
        "exec = ['deploy', '--password', 'hunter2']",
        "exec = ['curl', '-u', 'admin:hunter2']",
        "exec = ['curl', '-H', 'X-Auth: hunter2']",
        r#"when = "headers['x-token'] == 'hunter2'""#,
    ] {
        for text in
            [format!("routes.a = {{ {line}, timeout = 5 }}"), format!("[sources.a]\n{line}")]
        {
            let error = refusal(&text).to_string();
            assert!(error.contains("***") && !error.contains("hunter2"), "{error}");
        }
    }
}

#[test]
fn no_slip_of_one_character_shows_a_secret() {
    let text = r#"
nats = { url = "nats://me:hunter2@host", domain = "hub", password = "hunter2", user = "hunter2" }
[ingest]
token = [{ file = "token" }, "hunter2"]
[sources.a]
verify = { scheme = "hmac", header = "X", secret = 'hunter2' }
[routes]
a.http = { method = "PUT", url = "https://h/hunter2", headers = { A = "hunter2" } }
b = { exec = ["x", "y"], env = { A = "hunter2" } }
[routes.c]
shell = """x"""
[routes.c.env]
B = "hunter2"
"#;
    for at in 0..text.len() {
        let (before, after) = text.split_at(at);
        let added = "\"'=,{}[]#\\\n".chars().map(|slip| format!("{before}{slip}{after}"));
        for slipped in added.chain([format!("{before}{}", &after[1..])]) {
            if let Err(error) = Config::parse(&slipped, "/".as_ref()) {
                assert!(!error.to_string().contains("hunter2"), "{slipped}\n{error}");
            }
        }
    }
}

#[test]
fn a_number_is_masked_where_it_may_be_a_secret() {
    for text in ["ingest.token = 731", "[nats]\npin = 731", "[nats]\ncode = 7319024"] {
        assert!(!refusal(text).to_string().contains("731"), "{text}");
    }
}

#[test]
fn what_cannot_be_a_secret_is_shown() {
    for (before, line) in [
        ("[groups.a]", "breaker = { failures = 20, probe = \"10s\" }"),
        ("[routes.a]", "braker = { failures = 20, probe = \"10s\" }"),
        ("[routes.a]", "breaker = { failure = 20 }"),
        ("[routes.a]", "breaker = { failures = 20, probe = 10s }"),
        ("[routes.a]\nbreaker = {}", "breaker = { failures = 5000 }"),
        ("[routes.a]", "breaker = 5"),
        ("[routes.a]", "every = \"10s\""),
        ("[routes.a]", "replicas = 3"),
        ("[routes.a]", "workers = 4"),
        ("[routes.a]", "wehn = \"body.ref == 'main'\""),
        ("[routes.a]", "command = [\"make\", \"deploy\"]"),
        ("[routes.a]", "exec = 'curl -H \"Authorization: Bearer $TOKEN\" https://host/?a=b'"),
        ("[routes.a]", "exec = 'deploy --token \"$TOKEN\" -u \"me:$PASS\" && echo token renewed'"),
        ("[routes.a]", "exec = ['deploy', '--token', '{{ body.t }}', '--key', 'web', '{{ x }']"),
        ("[routes.a]", "timeout = 5 minutes"),
        ("[routes.a]", "timout = 5m"),
        ("[routes.a]\nshell = 'x'", "env = { NAME = \"{{ bodi.name }}\" }"),
        ("[ingest]", "tokn = [{ env = \"TOKEN\" }]"),
        ("[sources.a]", "exec = [\"./deploy.sh\"]"),
        ("[limits.stripe]", "[limits.stripe]"),
        ("", "[limit.stripe]"),
        ("", "[limits.stripe"),
    ] {
        let error = refusal(&format!("{before}\n{line}\n")).to_string();
        assert!(error.contains(&format!("| {line}\n")), "{line}:\n{error}");
    }
}

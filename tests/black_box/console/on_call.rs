//! A deploy has failed, and the person on call finds out why and mends it, in a browser.

use keylane_tests::{Broker, OutcomeKind, Pipeline, skip};
use serde_json::{Value, json};

use super::{
    browser::{Browser, ENTER, MISSING},
    console_url,
};

const ATTENTION: &str = "//ul[@aria-label='Needs attention']";
const CONFIG: &str = r#"
[console.users]
ann = { token = "ann", role = "operate" }
bob = { token = "bob" }
[routes.ship]
exec = ["./ship.sh"]
attempts = 1
keep = "7d"
when = "key != 'noise'"
"#;
const SHIP: &str = r#"#!/bin/sh
[ -e fixed ] && exit
seq -f '%.0f compiling a crate with a name that makes this line about a hundred bytes long, as they are' 120000
echo waiting
read -r _ <gate
printf '\033[1;31merror\033[0m\033]0;title\007: <img src=x><b>no such field\n'
exit 1
"#;
const LOG: &str = "document.getElementById('log')";
const ROWS: &str = "document.querySelectorAll('main tbody tr').length";

#[tokio::test]
async fn a_failed_deploy_is_traced_through_its_log_and_replayed() {
    let Some(browser) = Browser::start().await else { return skip(MISSING) };
    let broker = Broker::start().await;
    let idle =
        String::from_iter((10..49).map(|n| format!("[routes.quiet-{n}]\nexec = ['true']\n")));
    let pipeline = Pipeline::new(&broker.url(), &format!("{CONFIG}{idle}")).await;
    pipeline.write("ship.sh", SHIP);
    assert!(
        std::process::Command::new("mkfifo").arg(pipeline.path("gate")).status().unwrap().success()
    );
    browser.open(&console_url(&pipeline.start_all().await.coordinator).await).await;
    browser.type_into("token", &format!("ann{ENTER}")).await;
    for (name, page, text) in [
        ("history", "history", "No outcomes"),
        ("audit", "audit", "No control has been given"),
        ("route", "route?route=ship", "key != 'noise'"),
        ("log", "log?key=web&fence=1", "This attempt has no log"),
        ("overview", "", "Show all 40"),
    ] {
        browser.go_to(page).await;
        browser.sees(text).await;
        browser.shoot(&format!("empty-{name}")).await;
    }

    pipeline.post("ship", "prod/web", "push-3f9a1c", "{}").await;
    browser.sees("1 key in use").await;
    browser.press(&format!("/push-3f{ENTER}")).await;
    browser.click("//main", "Whole log").await;
    browser.until(&format!("!!{LOG} && {LOG}.textContent.endsWith('waiting\\n')")).await;
    std::fs::write(pipeline.path("gate"), "\n").unwrap();
    browser
        .until(&format!("{LOG}.textContent.endsWith('error: <img src=x><b>no such field\\n')"))
        .await;
    browser.sees("Exit status 1").await;
    let log = format!(
        "[{LOG}.textContent.length < 1 << 20, {LOG}.scrollHeight - {LOG}.scrollTop - {LOG}.clientHeight < 2, \
         {LOG}.querySelectorAll(':not(span)').length, {LOG}.querySelector('.bold').style.color]"
    );
    assert_eq!(browser.eval(&log).await, json!([true, true, 0, "rgb(255, 123, 132)"]));
    browser.shoot("log").await;
    for (button, condition) in [
        ("Earlier", "text.includes(' compiling') && !text.includes('no such field')"),
        ("Start", "text.startsWith('1 compiling')"),
        ("Later", "text.includes('\\n4000 compiling') && !text.startsWith('1 compiling')"),
        ("End", "text.endsWith('no such field\\n')"),
    ] {
        browser.click("//main", button).await;
        browser.until(&format!("(text => {condition})({LOG}.textContent)")).await;
    }
    browser.click("//main", "push-3f9a1c").await;
    browser.sees("Whole log").await;
    browser.shoot("event").await;

    browser.click("//main", "ship").await;
    browser.sees("Exit status 1: error: <img").await;
    browser.click("//main", "Pause").await;
    browser.type_into("reason", "a broken <b>build").await;
    browser.shoot("dialog").await;
    browser.type_into("length", &format!("2h{ENTER}")).await;
    browser.sees("“a broken <b>build”. It ends in 1 h 59 min").await;
    browser.shoot("route").await;
    browser.click("//nav", "Overview").await;
    browser.click("//main", "24 h").await;
    browser.sees("24 h ago").await;
    browser.sees("Paused by ann").await;
    assert_eq!(
        browser.eval("document.querySelector('[data-key=Routes] tbody a').textContent").await,
        "ship"
    );
    browser.shoot("overview").await;
    browser.click("//main", "Show all 40").await;
    browser.sees("quiet-48").await;
    pipeline.write("fixed", "");
    browser.control(ATTENTION, "Resume").await;
    browser.sees("Resumed").await;

    pipeline.publish_all("ship", (0..55).map(|n| ("noise".into(), format!("noise-{n}"))), "").await;
    pipeline.outcome("noise-54").await;
    // The coordinator may end a page early, and the console then asks for the rest.
    browser.eval("void (fetch = (real => (url, ...rest) => real(url.replace('limit=20', 'limit=3'), ...rest))(fetch))").await;
    browser.go_to("key?key=noise").await;
    browser.until(&format!("{ROWS} === 20")).await;
    browser.click("//main", "Next page").await;
    browser.sees("noise-34").await;
    browser.click("//main", "First page").await;
    browser.sees("noise-54").await;
    browser.click("//nav", "History").await;
    browser.until(&format!("{ROWS} === 50")).await;
    browser.click("//main", "Next page").await;
    browser.sees("push-3f9a1c").await;
    browser.shoot("history").await;
    browser.control("//main//tr", "Replay").await;
    pipeline.wait_for_outcomes(1, |it| it.outcome == OutcomeKind::Done).await;
    browser.choose("route", "ship").await;
    browser.choose("outcome", "done").await;
    browser.type_into("filter-since", "1h").await;
    browser.click("//main", "Filter").await;
    browser.until(&format!("{ROWS} === 1")).await;
    browser.click("//main", "Replay all").await;
    browser.sees("This would replay 1 event").await;
    browser.type_into("reason", &format!("once more{ENTER}")).await;
    pipeline.wait_for_outcomes(2, |it| it.outcome == OutcomeKind::Done).await;
    browser.click("//main", "Clear").await;
    browser.until(&format!("{ROWS} === 50")).await;

    pipeline.run(&["cancel", "nobody"]).await.expect(1);
    browser.click("//nav", "Audit").await;
    for text in ["a broken <b>build", "once more", "(claimed)", "refused"] {
        browser.sees(text).await;
    }
    browser.shoot("audit").await;

    browser.click("//header", "Sign out").await;
    browser.type_into("token", &format!("bob{ENTER}")).await;
    browser.sees("bob (reads only)").await;
    browser.resize_to_a_phone().await;
    for (page, text) in
        [("audit", "once more"), ("history", "Key prefix"), ("route?route=ship", "Rules in force")]
    {
        browser.go_to(page).await;
        browser.sees(text).await;
        assert_eq!(
            browser.eval("document.documentElement.scrollWidth <= innerWidth").await,
            true,
            "{page}"
        );
    }
    browser.shoot("phone").await;
    let shown =
        "[...document.querySelectorAll('[data-command]')].some(button => button.offsetParent)";
    assert_eq!(browser.eval(shown).await, false);
    let mut errors = browser.errors().await;
    errors.retain(|error| !error["message"].as_str().unwrap().contains("status of 401"));
    assert_eq!(errors, [] as [Value; 0]);
}

//! The page of limits and tenants, in a browser.

use keylane_tests::{Answer, Broker, OutcomeKind, Pipeline, RECORDED, skip};
use serde_json::{Value, json};

use super::{
    browser::{Browser, MISSING},
    console_url,
};

const TENANT: &str = "<img src=x></td><b>acme";
const RULES: &str = r#"
tenant = "{{ body.tenant }}"
limits = ["api"]
[limits.api]
per = "{{ tenant }}"
concurrency = 2
breaker = { probe = "1h" }
"#;

#[tokio::test]
async fn an_open_breaker_is_found_from_the_overview_and_reset() {
    let Some(browser) = Browser::start().await else { return skip(MISSING) };
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), &format!("{RECORDED}{RULES}")).await;
    pipeline.receiver().answer(|call| match &*call.id {
        "first" => Answer::status(429).header("Retry-After", "3600"),
        _ => Answer::ok(),
    });
    let services = pipeline.start_all().await;
    let body = json!({ "tenant": TENANT }).to_string();
    pipeline.post("job", "first", "first", body.clone()).await;

    browser.open(&console_url(&services.coordinator).await).await;
    browser.click("//ul[@aria-label='Needs attention']", "api").await;
    browser.sees("next probe in").await;
    browser.sees(TENANT).await;
    pipeline.post("job", "second", "second", body).await;
    browser.sees("0 running, 2 waiting").await;
    browser.click("//nav", "Limits").await;
    browser.sees("1 tenant").await;
    browser.sees(TENANT).await;
    assert_eq!(browser.eval("document.querySelectorAll('main img, main b').length").await, 0);
    assert_eq!(pipeline.receiver().ids(), ["first"]);

    browser.control("//main//tr", "Reset").await;
    assert_eq!(pipeline.outcome("second").await.outcome, OutcomeKind::Done);
    browser.sees("closed").await;

    browser.resize_to_a_phone().await;
    assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth").await, true);
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

//! The controls that no story of the other files presses.

use keylane_tests::{Answer, Broker, OutcomeKind, Pipeline, eventually, skip};
use serde_json::Value;

use super::{
    browser::{Browser, MISSING},
    console_url,
};

const CONFIG: &str = r#"
lease = "2s"
[routes.job]
http.url = "$RECEIVER/job"
backoff = { min = "1h", max = "1h" }
changed = "{{ id }}"
[routes.pay]
http.url = "$RECEIVER/pay"
idempotent = false
pool = "bank"
[groups.db]
count = 1
max = 1
version = "v1"
start = { http.url = "$RECEIVER/start/{{ version }}", attempts = 1 }
stop.http.url = "$RECEIVER/stop"
"#;

#[tokio::test]
async fn each_button_does_what_it_says() {
    let Some(browser) = Browser::start().await else { return skip(MISSING) };
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), CONFIG).await;
    let receiver = pipeline.receiver();
    receiver.answer(|call| {
        Answer::status(if ["/job", "/start/v2"].contains(&call.uri.path()) { 503 } else { 200 })
    });
    let _gate = receiver.hold(|call| call.uri.path() == "/pay");
    let url = console_url(&pipeline.start_all().await.coordinator).await;
    let bank = pipeline.spawn(&["executor", "--pool", "bank"]);
    for (source, id) in [("pay", "lost"), ("pay", "again"), ("job", "one"), ("job", "two")] {
        pipeline.post(source, &format!("{id}/.."), id, "").await;
        receiver.call(id).await;
    }
    bank.kill().await;
    let run = async |line: &str| pipeline.run(&Vec::from_iter(line.split(' '))).await.expect(0);
    let press = async |label, effect| {
        browser.control("//main", label).await;
        browser.sees(effect).await;
    };

    browser.open(&format!("{url}/#/event?id=one")).await;
    press("Retry now", "Attempt 2").await;
    run("pause one/..").await;
    run("pause --route job").await;
    press("Resume the key", "Resumed key").await;
    press("Resume the route", "Resumed route").await;
    press("Cancel", "skipped: cancelled").await;
    browser.click("//main", "one/..").await;
    browser.control("//main", "Forget").await;
    eventually("forget", || async {
        pipeline.json(&["audit"]).await[0]["target"] == r#"key "one/..""#
    })
    .await;
    browser.click("//main", "job").await;
    browser.control("//main", "Retry all").await;
    receiver.wait_for(2, |call| call.id == "two").await;
    browser.control("//main", "Cancel all").await;
    assert_eq!(pipeline.outcome("two").await.outcome, OutcomeKind::Skipped);

    browser.click("//nav", "Keys").await;
    browser.click("//tr[contains(., 'lost/..')]", "Unlock…").await;
    press("Unlock as failed", "dead: failed").await;
    browser.shoot("key").await;
    browser.click("//nav", "Dead letters").await;
    press("Drop", "No dead letters").await;
    browser.go_to("key?key=again/..").await;
    press("Unlock as retry", "no executor").await;

    run("group wait db").await;
    run("group deploy db v2").await;
    browser.click("//nav", "Overview").await;
    browser.sees("halted").await;
    browser.shoot("trouble").await;
    press("Roll back", "1 of 1 up at v1").await;
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

#[tokio::test]
async fn an_approval_is_given_at_the_top_of_the_overview() {
    let Some(browser) = Browser::start().await else { return skip(MISSING) };
    let broker = Broker::start().await;
    let pipeline =
        Pipeline::new(&broker.url(), "[routes.job]\nexec = ['true']\napprove = true").await;
    let url = console_url(&pipeline.start_all().await.coordinator).await;
    for id in ["yes", "never"] {
        pipeline.post("job", id, id, "").await;
    }
    browser.open(&url).await;
    browser.sees("awaits approval").await;
    browser.shoot("approvals").await;
    browser.control("//li[contains(., 'yes')]", "Approve").await;
    assert!(pipeline.outcome("yes").await.approved_by.is_some());
    browser.go_to("key?key=never").await;
    browser.sees("keylane approve never").await;
    browser.control("//main", "Reject").await;
    assert!(pipeline.outcome("never").await.rejected_by.is_some());
    browser.go_to("event?id=yes").await;
    browser.sees("approved by").await;
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

#[tokio::test]
async fn every_pause_and_every_control_can_be_reached_when_there_are_many() {
    let Some(browser) = Browser::start().await else { return skip(MISSING) };
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), "[routes.job]\nexec = ['true']").await;
    let url = console_url(&pipeline.start_all().await.coordinator).await;
    // One more than a page of the audit holds.
    for number in 0..=50 {
        pipeline.run(&["pause", &format!("shop-{number:02}")]).await.expect(0);
    }
    let shows =
        |count| format!("new Set(document.body.innerText.match(/shop-\\d+/g)).size === {count}");

    browser.open(&url).await;
    browser.click("//main", "Show the other pauses").await;
    browser.until(&shows(51)).await;

    browser.click("//nav", "Audit").await;
    browser.until(&shows(50)).await;
    browser.click("//main", "Next page").await;
    browser.until(&shows(1)).await;
    browser.sees("shop-00").await;
    browser.click("//main", "First page").await;
    browser.until(&shows(50)).await;
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

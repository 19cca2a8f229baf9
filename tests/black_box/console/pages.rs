//! An operator's work, in a browser.

use keylane_tests::{Answer, Broker, OutcomeKind, Pipeline, RECORDED, eventually, skip};
use serde_json::Value;

use super::{
    browser::{Browser, ENTER, MISSING},
    console_url,
};

const MARKUP: &str = "<img src=x onerror=alert(1)></td><b>&amp;";
const ROW: &str = "//main//tr";

async fn assert_only_text(browser: &Browser) {
    browser.sees(MARKUP).await;
    assert_eq!(browser.eval("document.querySelectorAll('main img, main b').length").await, 0);
}

#[tokio::test]
async fn a_dead_letter_is_found_shown_as_text_and_replayed() {
    let Some(browser) = Browser::start().await else { return skip(MISSING) };
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    pipeline.receiver().answer(|_| Answer::status(422).body(format!("output {MARKUP}\x1b[2J\x07")));
    let services = pipeline.start_all().await;
    let body = format!(r#"{{"total":10.50,"note":"{MARKUP}"}}"#);
    for id in ["order#1", "order#2"] {
        pipeline.post("job", MARKUP, id, body.clone()).await;
        assert_eq!(pipeline.outcome(id).await.outcome, OutcomeKind::Dead);
    }

    browser.open(&console_url(&services.coordinator).await).await;
    assert_only_text(&browser).await;
    browser.press(&format!("/order#1{ENTER}")).await;
    browser.sees(&format!("output {MARKUP}\\u{{7}}")).await;
    browser.sees(r#""total": 10.50"#).await;
    assert_only_text(&browser).await;
    browser.click("//nav", "Dead letters").await;
    browser.sees("2 events kept").await;
    assert_only_text(&browser).await;

    pipeline.receiver().answer(|_| Answer::ok());
    browser.control(&format!("{ROW}[contains(., 'order#1')]"), "Replay").await;
    let done = pipeline.wait_for_outcomes(1, |outcome| outcome.outcome == OutcomeKind::Done).await;
    assert_eq!(&*done[0].id, "order#1");
    assert_eq!(pipeline.receiver().calls()[2].text(), body);

    browser.sees("1 event kept").await;
    browser.click(ROW, "Drop").await;
    browser.click("//dialog", "Go back").await;
    assert_eq!(pipeline.json(&["status"]).await["dead"], 1);

    // More than one command takes at a time.
    pipeline.publish_all("nowhere", (0..1100).map(|n| ("k".into(), format!("lost-{n}"))), "").await;
    browser.sees("1,101 events kept").await;
    browser.click("//main", "Next page").await;
    browser.sees("lost-1000").await;
    browser.click("//main", "no route").await;
    browser.sees("lost-1099").await;
    browser.click("//main", "All routes").await;
    browser.until("location.hash === '#/dead' && !document.querySelector('.choices [href*=route][aria-current]')").await;
    browser.click("//main", "Drop all").await;
    browser.click("//dialog", "Drop all").await;
    browser.sees("No dead letters").await;
    assert_eq!(pipeline.receiver().ids(), ["order#1", "order#2", "order#1"]);

    browser.resize_to_a_phone().await;
    for (page, text) in [("", "Arrivals"), ("event?id=order%232", "Attempt 1")] {
        browser.eval(&format!("location.hash = '#/{page}'")).await;
        browser.sees(text).await;
        assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth").await, true);
    }
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_standby_signs_in_steers_keys_and_says_when_it_is_cut_off() {
    let Some(browser) = Browser::start().await else { return skip(MISSING) };
    let broker = Broker::start().await;
    let config = format!("console.token = 'sésame 100%'\n{RECORDED}");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    pipeline.start_all().await;
    let standby = pipeline.coordinator().await;

    browser.open(&format!("{}/#/key?key=web", console_url(&standby).await)).await;
    browser.type_into("token", &format!("wrong{ENTER}")).await;
    browser.sees("That token is not").await;
    browser.type_into("token", &format!("sésame 100%{ENTER}")).await;
    browser.control("//main", "Pause").await;
    browser.sees("Resume").await;

    pipeline.post("job", "web", "waits", "{}").await;
    browser.click("//nav", "Keys").await;
    browser.sees("1 key with unfinished events").await;
    assert_eq!(pipeline.receiver().ids(), [] as [&str; 0]);
    browser.control(&format!("{ROW}[contains(., 'paused')]"), "Resume").await;
    assert_eq!(pipeline.outcome("waits").await.outcome, OutcomeKind::Done);

    broker.stop().await;
    browser.sees("Connection lost. The broker").await;
    broker.up().await;
    eventually("the page to recover", || async {
        browser.eval("document.getElementById('trouble').hidden").await == true
    })
    .await;
    standby.kill().await;
    browser.sees("this console does not answer").await;
}

#[tokio::test]
async fn a_held_key_is_unlocked_and_a_rollout_shows_its_members() {
    let Some(browser) = Browser::start().await else { return skip(MISSING) };
    let broker = Broker::start().await;
    let config = r#"
        lease = "2s"
        [routes.job]
        http = { url = "$RECEIVER/job" }
        idempotent = false
        [groups.db]
        count = 2
        max = 2
        version = "v7"
        start = { http = { url = "$RECEIVER/start" }, pool = "db" }
        stop = { http = { url = "$RECEIVER/stop" }, pool = "db" }
    "#;
    let pipeline = Pipeline::new(&broker.url(), config).await;
    let _gate = pipeline.receiver().hold(|call| call.uri.path() == "/job");
    let services = pipeline.start_all().await;
    pipeline.post("job", "ledger", "pay", "{}").await;
    pipeline.receiver().call("pay").await;
    services.executor.kill().await;

    browser.open(&console_url(&services.coordinator).await).await;
    browser.sees("0 of 2 up at v7").await;
    pipeline.spawn(&["executor", "--pool", "db"]);
    browser.sees("2 of 2 up at v7").await;
    assert_eq!(browser.eval("document.querySelectorAll('.member.good').length").await, 2);

    browser.click("//ul[@aria-label='Needs attention']", "ledger").await;
    browser.click("//main", "Unlock as done").await;
    browser.click("//dialog", "Unlock as done").await;
    assert_eq!(pipeline.outcome("pay").await.outcome, OutcomeKind::Done);
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_stall_is_shown_with_its_cure() {
    let Some(browser) = Browser::start().await else { return skip(MISSING) };
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let coordinator = pipeline.start_all().await.coordinator;
    let mut work = pipeline.stream("WORK").await.cached_info().config.clone();
    work.max_bytes = 1000;
    pipeline.jetstream().await.update_stream(work).await.unwrap();
    pipeline.post("job", "web", "large", vec![b'x'; 2000]).await;

    browser.open(&console_url(&coordinator).await).await;
    browser.sees("WORK is full. Raise the cap of the stream keylane_WORK.").await;
}

#[tokio::test]
async fn an_overtaken_letter_is_replayed_only_after_a_warning() {
    let Some(browser) = Browser::start().await else { return skip(MISSING) };
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), &format!("{RECORDED}coalesce = true")).await;
    let services = pipeline.start_all().await;
    for (id, status) in [("old", 400), ("new", 200)] {
        pipeline.receiver().answer(move |_| Answer::status(status));
        pipeline.post("job", "web", id, "").await;
        pipeline.outcome(id).await;
    }

    browser.open(&console_url(&services.coordinator).await).await;
    browser.click("//nav", "Dead letters").await;
    browser.click("//main", "Replay all").await;
    browser.click("//dialog", "Replay all").await;
    browser.sees("left 1 alone, overtaken").await;
    browser.control(ROW, "Replay").await;
    browser.sees("back to an older state").await;
    assert_eq!(pipeline.receiver().ids(), ["old", "new"]);
    browser.click("//dialog", "Replay anyway").await;
    browser.sees("No dead letters").await;
    pipeline.receiver().wait_for(3, |_| true).await;
}

#[tokio::test]
async fn a_group_shows_its_health_and_what_is_really_up() {
    let Some(browser) = Browser::start().await else { return skip(MISSING) };
    let broker = Broker::start().await;
    let config = r#"
        [groups.db]
        count = 3
        max = 3
        start.http.url = "$RECEIVER/start/{{ version }}"
        stop.http.url = "$RECEIVER/stop"
        health = { http.url = "$RECEIVER/health", every = "200ms", failures = 1000 }
    "#;
    let pipeline = Pipeline::new(&broker.url(), config).await;
    let refuse = |path: &'static str| {
        let status = move |own: &str| if own == path { 400 } else { 200 };
        pipeline.receiver().answer(move |call| Answer::status(status(call.uri.path())));
    };
    browser.open(&console_url(&pipeline.start_all().await.coordinator).await).await;
    browser.sees("3 of 3 up at v1").await;
    refuse("/health");
    browser.sees("Group db has 3 failing members").await;
    browser.shoot("health").await;
    assert_eq!(browser.eval("document.querySelectorAll('.member.bad').length").await, 3);
    refuse("/start/v2");
    pipeline.run(&["group", "deploy", "db", "v2"]).await.expect(0);
    browser.sees("2 of 3 up (2 at v1), wants v2").await;
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

#[tokio::test]
async fn the_overview_lists_the_latest_of_many_fights() {
    let Some(browser) = Browser::start().await else { return skip(MISSING) };
    let broker = Broker::start().await;
    let rule =
        "contention = { writer = '{{ body }}', value = '{{ body }}', limit = 1, window = '1h' }";
    let pipeline = Pipeline::new(&broker.url(), &format!("{RECORDED}{rule}")).await;
    let services = pipeline.start_all().await;
    let keys = Vec::from_iter((0..12).map(|number| format!("key-{number:02}")));
    for key in &keys {
        for (turn, writer) in ["a", "b", "a", "b", "a"].into_iter().enumerate() {
            pipeline.post("job", key, &format!("{key}-{turn}"), writer).await;
        }
        assert_eq!(pipeline.outcome(&format!("{key}-4")).await.outcome, OutcomeKind::Skipped);
    }

    browser.open(&console_url(&services.coordinator).await).await;
    browser.sees("Fights between writers").await;
    let links = "document.querySelectorAll('[data-key^=Fights] a.name')";
    let listed = browser.eval(&format!("Array.from({links}, (link) => link.title)")).await;
    assert_eq!(listed, Value::from_iter(keys.into_iter().rev().take(8)));
}

//! What `on_done` and `on_dead` send, and on which key.

use keylane_tests::{Answer, Call, Outcome, OutcomeKind, Reason, eventually};
use serde_json::json;

use super::Rig;

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

/// `job` gives back its body. `next` has these keys, and calls the receiver.
fn config(job: &str, next: &str) -> String {
    format!(
        "[routes.job]\nshell = 'cat; [ $KEYLANE_KEY != bad ] || exit 65'\nresult = true\n{job}\n\
         [routes.next]\nhttp.url = '$RECEIVER'\n{next}"
    )
}

async fn calls(rig: &Rig, count: usize) -> Vec<Call> {
    rig.receiver().wait_for(count, |_| true).await
}

async fn outcome_of_next(rig: &Rig) -> Outcome {
    eventually("the follow-up", || async {
        rig.outcomes().await.into_iter().find(|outcome| &*outcome.route == "next")
    })
    .await
}

#[tokio::test]
async fn the_outcome_has_the_body_and_the_result_and_keeps_the_trace() {
    let (rig, _) = Rig::with_executor(&config("on_done = 'next'", "")).await;
    rig.ingest().await;
    let body = "é".repeat(30_000);
    let request = rig.request("/in/job/key").header("traceparent", TRACE).body(body.clone());
    request.send().await.unwrap();
    rig.post("job", "key", "large", "x".repeat(300_000)).await;

    let calls = calls(&rig, 2).await;
    assert_eq!(calls[0].header("traceparent"), Some(TRACE));
    assert!(calls[0].json()["result"] == body && calls[0].json()["body"] == body[..1024]);
    assert_eq!(calls[1].json()["body"], "x".repeat(1024));
}

#[tokio::test]
async fn each_result_reaches_its_follow_up_once_and_whole_across_crashes() {
    let job = "on_done = { source = 'next', send = 'result' }";
    let next = "http.headers.X-Of = '{{ outcome.id }} {{ outcome.result_base64 | length }}'";
    let (rig, _) = Rig::with_executor(&format!("takeover = '1s'\n{}", config(job, next))).await;
    let body = |n: usize| Vec::from_iter((0..=255).cycle().skip(n).take(60_000));
    let mut coordinator = rig.coordinator.clone();
    for n in 0..60 {
        rig.publish("job", &format!("k{}", n % 4), &n.to_string(), body(n)).await;
        if n % 20 == 19 {
            calls(&rig, n - 15).await;
            coordinator.kill().await;
            coordinator = rig.coordinator().await;
        }
    }

    eventually("every outcome", || async {
        rig.outcomes().await.iter().filter(|it| &*it.route == "next").count() >= 60
    })
    .await;
    let mut seen = Vec::from_iter(rig.receiver().calls().iter().map(|call| {
        let n = call.header("x-of").unwrap().strip_suffix(" 80000").unwrap().parse().unwrap();
        assert!(call.body == body(n), "{n}");
        n
    }));
    seen.sort();
    assert_eq!(seen, Vec::from_iter(0..60));
}

#[tokio::test]
async fn a_page_gets_the_original_event_on_a_key_of_its_own() {
    let job = "on_dead = { source = 'next', send = 'event', key = 'pages/{{ outcome.route }}' }";
    let next = "pass_headers = ['*']\nhttp.headers.X-Why = '{{ outcome.detail }} {{ query.env }}'";
    let (rig, _) = Rig::with_executor(&config(job, next)).await;
    rig.ingest().await;
    let body = Vec::from_iter((0..=255).cycle().take(3 << 20));
    let request = rig.request("/in/job/bad?env=prod").header("content-type", "image/png");
    request.header("x-commit", "abc").body(body.clone()).send().await.unwrap();

    let call = &calls(&rig, 1).await[0];
    assert!(call.body == body);
    let names = ["keylane-key", "content-type", "x-commit", "x-why"];
    let expected = ["pages/job", "image/png", "abc", "exit status 65 prod"];
    assert_eq!(names.map(|name| call.header(name).unwrap()), expected);
    // The dead letter and the follow-up shared the body, which goes with the last of them.
    outcome_of_next(&rig).await;
    rig.run(&["dead", "drop", "--all"]).await.expect(0);
    rig.emptied("BODIES").await;
}

#[tokio::test]
async fn an_event_that_waited_aside_is_sent_on_and_split() {
    let job = "on_done = { source = 'next', send = 'event' }";
    let (rig, executor) = Rig::with_executor(&config(job, "split = 'body'")).await;
    executor.stop().await;
    let elements = json!(["a".repeat(100_000), "b".repeat(100_000), "c"]);
    rig.publish("job", "key", "one", elements.to_string()).await;
    eventually("ASIDE", || async { rig.stream_state("ASIDE").await.messages > 0 }).await;
    rig.executor("first").await;

    assert!(json!(Vec::from_iter(calls(&rig, 3).await.iter().map(Call::json))) == elements);
    rig.emptied("ASIDE").await;
}

#[tokio::test]
async fn each_event_of_a_batch_sends_its_own_body_and_has_the_batch_s_result() {
    let job = "batch = { size = 2, wait = '1h' }\non_done = { source = 'next', send = 'event' }";
    let (rig, _) =
        Rig::with_executor(&config(job, "http.headers.X-All = '{{ outcome.result }}'")).await;
    rig.publish("job", "key", "a", "1").await;
    rig.publish("job", "key", "b", "2").await;
    let calls = calls(&rig, 2).await;
    let got = Vec::from_iter(calls.iter().map(|call| (call.text(), call.header("x-all").unwrap())));
    assert_eq!(got, [("1", "[1,2]"), ("2", "[1,2]")]);
}

#[tokio::test]
async fn a_result_past_the_limit_makes_a_dead_follow_up_and_no_second_run() {
    let job = "on_done = { source = 'next', send = 'result' }";
    let (rig, _) = Rig::with_executor(&config(job, "")).await;
    let first = rig.outcome_of("job", "one", "x".repeat(70_000)).await;
    assert_eq!((first.outcome, first.attempts), (OutcomeKind::Done, Some(1)));
    let next = outcome_of_next(&rig).await;
    assert_eq!(next.reason, Some(Reason::Invalid));
    assert!(
        next.detail.unwrap().contains("`job.on_done` has nothing to send: the result is larger")
    );
    assert!(rig.receiver().calls().is_empty());
}

#[tokio::test]
async fn a_follow_up_whose_key_fails_is_replayed_whole_once_that_is_mended() {
    let job =
        |key| format!("on_done = {{ source = 'next', send = 'result', key = '{{{{ {key} }}}}' }}");
    let next = "http.headers.X-Of = '{{ outcome.id }}'";
    let (rig, _) = Rig::with_executor(&config(&job("body.acount"), next)).await;
    rig.receiver().answer(|_| Answer::ok());
    rig.publish("job", "key", "one", r#"{"account": "acme"}"#).await;
    assert!(outcome_of_next(&rig).await.detail.unwrap().starts_with("`job.on_done.key`"));

    rig.configure(&config(&job("body.account"), next));
    rig.coordinator.logged_times("rules in force", 2).await;
    rig.run(&["dead", "replay", "--all"]).await.expect(0);
    let call = &calls(&rig, 1).await[0];
    assert_eq!((call.header("keylane-key"), call.header("x-of")), (Some("acme"), Some("one")));
    assert_eq!(call.text(), r#"{"account": "acme"}"#);
}

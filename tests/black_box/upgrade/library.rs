//! A user's executor, built on the released library, goes on working after the upgrade.

use keylane_tests::{Answer, Broker, Pipeline, RECORDED, Reason, eventually, released};
use serde_json::json;

const ROUTES: &str = r#"
[routes.payment]
handler = "book"

[routes.command]
shell = "wc -c"

[routes.bundle]
http.url = "$RECEIVER/bundle"
batch = { size = 2, wait = "1h" }
"#;

#[tokio::test]
async fn an_executor_of_the_released_library_works_alone_and_beside_a_new_one() {
    let Some(released) = released() else { return };
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), &format!("{RECORDED}{ROUTES}")).await;
    let receiver = pipeline.receiver();
    let (coordinator, _) = tokio::join!(pipeline.coordinator(), pipeline.ingest());
    let example = released.join("examples/balances");
    let old = pipeline.launch(&mut pipeline.command_of(&example, &["keylane.toml"]));
    let pay = async |id, amount: i32| {
        pipeline.post("payment", "ada", id, json!({ "amount": amount }).to_string()).await;
        pipeline.outcome(id).await.reason
    };

    // Alone, it gets every kind of task.
    assert_eq!(pay("in", 50).await, None);
    assert_eq!(pay("too-much", -80).await, Some(Reason::Failed));
    pipeline.post("command", "large", "large", vec![b'x'; 2 << 20]).await;
    let counted = serde_json::to_value(pipeline.outcome("large").await).unwrap();
    assert_eq!(counted["output"].as_str().unwrap().trim(), "2097152");
    pipeline.post("bundle", "bundle", "bundle-1", "1").await;
    pipeline.post("bundle", "bundle", "bundle-2", "2").await;
    assert_eq!(receiver.call("bundle-1").await.json(), json!([1, 2]));
    let _never = receiver.hold(|call| call.id == "endless");
    pipeline.post("job", "endless", "endless", "").await;
    receiver.call("endless").await;
    pipeline.run(&["cancel", "endless"]).await.expect(0);
    assert_eq!(pipeline.outcome("endless").await.reason, Some(Reason::Cancelled));

    // Then it shares a pool, through a change of coordinator.
    let new = pipeline.executor("new").await;
    let both = || async { pipeline.json(&["status"]).await["slots"][1].is_object() };
    eventually("both executors to join", both).await;
    receiver.answer(|call| {
        Answer::status(if call.seq % 5 == 0 && call.attempt == 1 { 500 } else { 200 })
    });
    let gate = receiver.hold(|call| call.id.ends_with("-50"));
    let events = |tag| (0..100).map(move |n| (format!("key{}", n % 20), format!("{tag}-{n}")));
    pipeline.publish_all("job", events("before"), "").await;
    receiver.call("before-50").await;
    coordinator.stop().await;
    pipeline.publish_all("job", events("after"), "").await;
    pipeline.coordinator().await;
    gate.open();
    assert_eq!(pay("out", -30).await, None);

    let mut history = pipeline.history().await;
    history.unobserved_routes = ["payment", "command", "bundle"].map(String::from).into();
    history.check();
    assert!(history.outcomes.iter().all(|it| !it.key.starts_with("key") || it.reason.is_none()));
    for slot in [0, 1] {
        assert!(history.runs.iter().any(|run| run.slot == slot && run.id.starts_with("after")));
    }
    assert_eq!(pipeline.json(&["status"]).await["incidents"], json!([]));
    tokio::join!(old.stop(), new.stop());
    assert_eq!(old.stdout(), "ada: 50\nada: 20\n");
}

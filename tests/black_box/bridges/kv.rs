use async_nats::jetstream::kv::Config;
use keylane_tests::{Broker, Pipeline};

use super::holder;

const CONFIG: &str = r#"
[sources.job]
kv = "settings"
[routes.job]
http.url = "$RECEIVER"
http.body = "{{ headers['kv-revision'] }} {{ headers['kv-operation'] }} {{ key }}={{ body }}"
"#;

#[tokio::test]
async fn a_restart_fires_for_what_changed_and_nothing_else() {
    let broker = Broker::start().await;
    let bucket = Config { bucket: "settings".into(), history: 5, ..Config::default() };
    let bucket = broker.jetstream().await.create_key_value(bucket).await.unwrap();
    bucket.put("old", "0".into()).await.unwrap();
    let pipeline = Pipeline::new(&broker.url(), CONFIG).await;
    tokio::join!(pipeline.coordinator(), pipeline.executor("first"));
    let ingest = holder(&pipeline).await;
    bucket.put("app.web/port", "80".into()).await.unwrap();
    pipeline.receiver().wait_for(1, |_| true).await;

    ingest.stop().await;
    bucket.put("app.web/port", "81".into()).await.unwrap();
    bucket.delete("old").await.unwrap();
    holder(&pipeline).await;
    bucket.put("last", "1".into()).await.unwrap();

    let calls = pipeline.receiver().wait_for(4, |_| true).await;
    let mut seen: Vec<_> = calls.iter().map(|call| call.text()).collect();
    seen.sort();
    let expected = ["2 PUT app.web/port=80", "3 PUT app.web/port=81", "4 DEL old=", "5 PUT last=1"];
    assert_eq!(seen, expected);
    assert!(pipeline.outcomes().await.iter().all(|outcome| outcome.reason.is_none()));
}

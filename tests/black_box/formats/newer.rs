//! What a later version stored is never skipped, acked or called damaged.

use keylane_tests::{Broker, Pipeline, RECORDED};

/// A first byte that stands for a format, but for none that exists yet.
const NEWER: u8 = 8;

#[tokio::test]
async fn a_newer_format_is_refused_and_left_as_it_is() {
    let cases = [
        ("JOURNAL", "keylane.journal.commit", "coordinator"),
        ("CONTROL", "keylane.control.results", "coordinator"),
        ("INBOX", "keylane.ingest", "coordinator"),
        ("WORK", "keylane.work.default.0", "executor"),
    ];
    for (stream, subject, service) in cases {
        let broker = Broker::start().await;
        let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
        pipeline.coordinator().await.stop().await;
        let stored = pipeline.jetstream().await.publish(subject, vec![NEWER, 0].into()).await;
        let seq = stored.unwrap().await.unwrap().sequence;

        pipeline.run(&[service]).await.expect(1).says("upgrade keylane");

        let kept = pipeline.stream(stream).await.get_raw_message(seq).await.unwrap();
        assert_eq!(kept.payload[..], [NEWER, 0]);
    }
}

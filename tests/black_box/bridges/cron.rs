use jiff::Timestamp;
use keylane_tests::{Broker, Call, eventually};

use super::{holder, pipeline_with, rival};

#[tokio::test]
async fn each_tick_is_sent_once_or_counted_as_missed() {
    let broker = Broker::start().await;
    let bridge = "cron = \"* * * * * *\"\ntimezone = \"Asia/Kolkata\"";
    let pipeline = pipeline_with(&broker, bridge).await;
    let first = holder(&pipeline).await;
    let second = rival(&pipeline).await;
    pipeline.receiver().wait_for(2, |_| true).await;

    tokio::join!(first.stop(), second.stop());
    let resume = Timestamp::now().as_second() + 2;
    eventually("ticks to pass", || async { Timestamp::now().as_second() >= resume }).await;
    let ingest = holder(&pipeline).await;

    let second_of = |tick: &serde_json::Value| {
        tick["time"].as_str().unwrap().parse::<Timestamp>().unwrap().as_second()
    };
    pipeline.receiver().wait_for(1, |call| second_of(&call.json()) >= resume).await;
    let ticks: Vec<_> = pipeline.receiver().calls().iter().map(|call| call.json()).collect();
    for pair in ticks.windows(2) {
        let between = second_of(&pair[1]) - second_of(&pair[0]) - 1;
        assert_eq!(pair[1]["missed"], between, "{ticks:?}");
    }
    assert!(ticks[0]["time"].as_str().unwrap().ends_with("+05:30"));
    ingest.mentioned("ticks were missed").await;
}

#[tokio::test]
async fn a_schedule_that_a_wrong_clock_left_a_year_ahead_goes_on_and_says_so() {
    let broker = Broker::start().await;
    let pipeline = pipeline_with(&broker, "cron = \"* * * * * *\"").await;
    let ingest = holder(&pipeline).await;
    pipeline.receiver().wait_for(1, |_| true).await;
    ingest.stop().await;
    // The bridge's lease ends with the time of its last tick, in microseconds.
    let (control, subject) = (pipeline.stream("CONTROL").await, "keylane.control.bridge.job");
    let mut lease =
        control.get_last_raw_message_by_subject(subject).await.unwrap().payload.to_vec();
    let time = lease.last_chunk_mut().unwrap();
    *time = (u64::from_le_bytes(*time) + 365 * 24 * 3600 * 1_000_000).to_le_bytes();
    pipeline.jetstream().await.publish(subject, lease.into()).await.unwrap().await.unwrap();
    let restarted = Timestamp::now();

    let ingest = holder(&pipeline).await;

    let time_of = |call: &Call| call.json()["time"].as_str().unwrap().parse::<Timestamp>().unwrap();
    pipeline.receiver().wait_for(1, |call| time_of(call) > restarted).await;
    ingest.mentioned("the schedule was ahead of the clock").await;
}

//! Senders that are silent, slow or gone, and connections through reloads and a drain.

use futures_util::future::join_all;
use keylane_tests::{Broker, Pipeline, RECORDED, Signal, eventually, in_time};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{accepted, begin, ingest_alone, read_status, running};

fn head(id: &str, length: usize) -> String {
    format!(
        "POST /in/job HTTP/1.1\r\nHost: x\r\nKeylane-Id: {id}\r\nContent-Length: {length}\r\n\r\n"
    )
}

#[tokio::test]
async fn silent_and_dribbling_senders_time_out_and_hold_up_nobody() {
    let (_broker, pipeline, _) = ingest_alone(RECORDED).await;
    let silent =
        [begin(&pipeline, "").await, begin(&pipeline, "POST /in/job HTTP/1.1\r\nHo").await];
    let mut slow = Vec::new();
    for _ in 0..10 {
        slow.push(begin(&pipeline, head("slow", 32 << 20) + &"x".repeat(100_000)).await);
    }

    accepted(pipeline.request("/in/job").body(vec![0; 1 << 20])).await;

    for mut socket in silent {
        assert_eq!(in_time("the hang-up", socket.read(&mut [0])).await.unwrap_or(0), 0);
    }
    for mut socket in slow {
        assert_eq!(read_status(&mut socket).await, 408);
    }
}

#[tokio::test]
async fn more_silent_connections_than_there_are_descriptors_keep_nobody_out() {
    let broker = Broker::down();
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let plain = pipeline.command(&["ingest"]);
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", "ulimit -n 128 && exec \"$@\"", "sh"]).current_dir(pipeline.dir());
    limited.arg(plain.get_program()).args(plain.get_args());
    limited.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let ingest = pipeline.launch(&mut limited);
    pipeline.send_to(&ingest).await;
    let mut silent = Vec::new();
    for _ in 0..200 {
        silent.push(begin(&pipeline, "").await);
    }

    // Nor may a burst of senders push each other out.
    join_all((0..200).map(|_| accepted(pipeline.request("/in/job")))).await;

    assert!(ingest.metric("keylane_ingest_connections", &[]).await.unwrap() <= 96.0);
    assert!(ingest.logs("cannot accept").is_empty());
}

#[tokio::test]
async fn a_sender_that_hangs_up_counts_only_if_its_body_is_whole() {
    let (_broker, pipeline, _) = running(RECORDED).await;
    drop(begin(&pipeline, head("broken", 3) + "{}").await);
    drop(begin(&pipeline, head("whole", 2) + "{}").await);

    pipeline.outcome("whole").await;
    pipeline.post("job", "job", "last", "").await;
    pipeline.outcome("last").await;
    assert_eq!(pipeline.receiver().ids(), ["whole", "last"]);
}

#[tokio::test]
async fn a_reload_applies_to_a_connection_without_dropping_it() {
    let (_broker, pipeline, ingest) = ingest_alone(RECORDED).await;
    let mut socket = begin(&pipeline, head("before", 0)).await;
    assert_eq!(read_status(&mut socket).await, 202);

    pipeline.configure(&format!("[ingest]\ntoken = \"t\"\n{RECORDED}"));
    ingest.logged("config reloaded").await;
    eventually("the token", || async { super::status(pipeline.request("/in/job")).await == 401 })
        .await;

    socket.write_all(head("after", 0).as_bytes()).await.unwrap();
    assert_eq!(read_status(&mut socket).await, 401);
}

#[tokio::test]
async fn a_drain_answers_what_is_under_way() {
    let (_broker, pipeline, services) = running(RECORDED).await;
    let gate = pipeline.receiver().hold(|_| true);
    let mut waiting = begin(&pipeline, head("waiting", 0).replace("/job", "/job?wait=1h")).await;
    pipeline.receiver().call("waiting").await;
    let expecting = head("arriving", 2).replace("Host", "Expect: 100-continue\r\nHost");
    let mut arriving = begin(&pipeline, expecting).await;
    arriving.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();
    let _silent = begin(&pipeline, "").await;

    services.ingest.signal(Signal::TERM);

    assert_eq!(read_status(&mut waiting).await, 202);
    arriving.write_all(b"{}").await.unwrap();
    assert_eq!(read_status(&mut arriving).await, 202);
    services.ingest.exited().await.expect(0);
    gate.open();
    assert_eq!(pipeline.receiver().call("arriving").await.text(), "{}");
}

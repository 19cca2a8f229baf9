//! Senders that stop halfway take little memory, and hold up nobody.

use std::time::Duration;

use keylane_tests::{RECORDED, eventually, in_time};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::{accepted, begin, ingest_alone, read_status, running};

fn head(id: &str, length: usize, padding: usize) -> String {
    format!(
        "POST /in/job/{id} HTTP/1.1\r\nHost: x\r\nKeylane-Id: {id}\r\nPadding: {}\r\n\
         Content-Length: {length}\r\n\r\n",
        "p".repeat(padding)
    )
}

#[tokio::test]
async fn uploads_that_dribble_hold_up_no_other() {
    let (_broker, pipeline, ingest) = ingest_alone(RECORDED).await;
    let start = vec![b'x'; 26 << 20];
    // Together they send more than the ingest keeps in memory, and then just enough to stay.
    for n in 0..5 {
        let mut socket = begin(&pipeline, head(&n.to_string(), 32 << 20, 0)).await;
        in_time("the ingest to read", socket.write_all(&start)).await.unwrap();
        tokio::spawn(async move {
            while socket.write_all(&[b'x'; 16 << 10]).await.is_ok() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
    }

    accepted(pipeline.request("/in/job").body(vec![0; 2_000_000])).await;

    let refused = ingest.metric("keylane_refused_total", &[]).await;
    assert_eq!(refused, Some(0.0), "an upload had to make room");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_body_that_waited_on_disk_arrives_whole_and_leaves_nothing_there() {
    let (_broker, pipeline, services) = running(RECORDED).await;
    let body = Vec::from_iter((0..700_000u32).map(|at| (at % 251) as u8));
    let has_nameless_file = || {
        let files = std::fs::read_dir(format!("/proc/{}/fd", services.ingest.pid())).unwrap();
        let mut paths = files.filter_map(|file| file.ok()?.path().read_link().ok());
        paths.any(|path| path.to_string_lossy().ends_with("(deleted)"))
    };
    let mut socket = begin(&pipeline, head("slow", body.len(), 0)).await;

    socket.write_all(&body[..100_001]).await.unwrap();
    eventually("the body to move to disk", || async { has_nameless_file() }).await;
    socket.write_all(&body[100_001..]).await.unwrap();

    assert_eq!(read_status(&mut socket).await, 202);
    assert!(pipeline.receiver().call("slow").await.body == body);
    eventually("the file to go", || async { !has_nameless_file() }).await;
}

#[tokio::test]
async fn few_large_heads_are_held_at_once_and_those_that_stall_keep_nobody_out() {
    let (_broker, pipeline, ingest) = ingest_alone(RECORDED).await;
    let mut small = begin(&pipeline, head("small", 1, 0)).await;
    let mut stalled: Vec<TcpStream> = Vec::new();
    for _ in 0..200 {
        // Only their bodies are missing, and for those they have longer than the test takes.
        stalled.push(begin(&pipeline, head("stalled", 1, 40_000)).await);
    }

    let mut large = begin(&pipeline, head("large", 0, 40_000)).await;

    assert_eq!(read_status(&mut large).await, 202);
    let open = ingest.metric("keylane_ingest_connections", &[]).await.unwrap();
    assert!(open <= 130.0, "{open}");
    small.write_all(b"!").await.unwrap();
    assert_eq!(read_status(&mut small).await, 202);
}

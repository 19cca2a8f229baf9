//! The ingest as senders meet it.

mod access;
mod answers;
mod bodies;
mod connections;
mod refusals;
mod senders;
mod slow_senders;
mod spool;

use keylane_tests::{Broker, Pipeline, Reason, Services, in_time};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

async fn running(config: &str) -> (Broker, Pipeline, Services) {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), config).await;
    let services = pipeline.start_all().await;
    (broker, pipeline, services)
}

/// Enough to see how requests are answered: it spools.
async fn ingest_alone(config: &str) -> (Broker, Pipeline, keylane_tests::Process) {
    let broker = Broker::down();
    let pipeline = Pipeline::new(&broker.url(), config).await;
    let ingest = pipeline.ingest().await;
    (broker, pipeline, ingest)
}

async fn answer(request: reqwest::RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    (status, serde_json::from_slice(&response.bytes().await.unwrap()).unwrap())
}

async fn status(request: reqwest::RequestBuilder) -> u16 {
    answer(request).await.0
}

/// Expects 202, and gives the id.
async fn accepted(request: reqwest::RequestBuilder) -> String {
    let (status, body) = answer(request).await;
    assert_eq!(status, 202, "{body}");
    body["id"].as_str().unwrap().into()
}

/// Expects an event that is accepted and ends as `invalid` with `cause` in its detail.
async fn invalid(pipeline: &Pipeline, request: reqwest::RequestBuilder, cause: &str) {
    let outcome = pipeline.outcome(&accepted(request).await).await;
    assert_eq!(outcome.reason, Some(Reason::Invalid), "{outcome:?}");
    assert!(outcome.detail.as_ref().unwrap().contains(cause), "{outcome:?}");
}

/// Opens a connection and writes `start`, for requests that no client would make.
async fn begin(pipeline: &Pipeline, start: impl AsRef<[u8]>) -> TcpStream {
    let mut socket = TcpStream::connect(&pipeline.url("")["http://".len()..]).await.unwrap();
    socket.write_all(start.as_ref()).await.unwrap();
    socket
}

/// The status of the next answer, which is read to its end.
async fn read_status(socket: &mut TcpStream) -> u16 {
    let mut text = String::new();
    while !text.ends_with("}\n") && !text.contains("content-length: 0\r\n") {
        text.push(in_time("an answer", socket.read_u8()).await.expect(&text).into());
    }
    text.split(' ').nth(1).unwrap().parse().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes).unwrap();
    encoder.finish().unwrap()
}

fn hmac_hex(secret: &str, bytes: impl AsRef<[u8]>) -> String {
    use hmac::{KeyInit, Mac};
    let mac = hmac::Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap();
    hex::encode(mac.chain_update(bytes).finalize().into_bytes())
}

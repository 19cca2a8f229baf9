//! HTTP in: the listener, and the life of a connection.

mod answer;
mod batch;
mod budget;
mod connections;
mod content;
mod metered;
mod openapi;
mod receive;
mod refusals;
mod request;
mod scratch;
mod settings;
mod slack;
mod source_options;
mod target;
mod tls;
mod wait;

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use connections::{Connection, ConnectionPhase, Connections};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use keylane_model::limits::HEADER_BYTES;
use keylane_service::service::Service;
use metered::Metered;
pub use openapi::openapi_paths;
pub(crate) use refusals::Refusals;
pub(crate) use request::RequestHandler;
pub(crate) use settings::Settings;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;

use crate::log_throttle::LogThrottle;

/// A request over these limits gets 431. They are above an event's limit, so that a request that is
/// only somewhat too large becomes a dead letter.
const HEAD_BYTES: usize = 2 * HEADER_BYTES;
const HEADERS: usize = 256;
/// How long a sender that was refused in mid-body has to notice.
const LINGER: Duration = Duration::from_secs(5);
/// How long a drain waits for bodies that are still arriving.
const GRACE: Duration = Duration::from_secs(20);

/// Serves until the service drains and the requests in progress have their answers.
pub(crate) async fn serve(listener: TcpListener, handler: RequestHandler, service: &Service) {
    let (handler, connections) = (Arc::new(handler), Arc::new(Connections::new()));
    let (tasks, accept_errors) = (TaskTracker::new(), LogThrottle::default());
    let cut_off = service.abort.child_token();
    for number in 0.. {
        let stream = match service.drain.run_until_cancelled(listener.accept()).await {
            Some(Ok((stream, _))) => stream,
            Some(Err(error)) => {
                if accept_errors.is_due() {
                    tracing::warn!(%error, "cannot accept a connection");
                }
                sleep(Duration::from_millis(20)).await;
                continue;
            }
            None => break,
        };
        let (connection, place) = connections.admit(number, &service.drain).await;
        let (handler, connections) = (handler.clone(), connections.clone());
        let cut_off = cut_off.child_token();
        tasks.spawn(async move {
            tokio::select! {
                biased;
                () = serve_connection(stream, &handler, &connections, &connection) => {}
                () = connection.overdue() => {}
                () = connection.evicted() => {}
                () = cut_off.cancelled() => {}
            }
            connections.forget(number);
            drop(place);
        });
    }
    drop(listener);
    tasks.close();
    if timeout(GRACE, tasks.wait()).await.is_err() {
        cut_off.cancel();
        tasks.wait().await;
    }
}

async fn serve_connection(
    stream: TcpStream,
    handler: &RequestHandler,
    connections: &Connections,
    connection: &Connection,
) {
    // A failure here only makes responses slower.
    let _ = stream.set_nodelay(true);
    match handler.settings().tls.clone() {
        None => serve_requests(stream, handler, connections, connection).await,
        // Boxed, so that plain connections do not carry its buffers.
        Some(tls) => {
            Box::pin(async {
                match tls.accept(stream).await {
                    Ok(stream) => serve_requests(stream, handler, connections, connection).await,
                    Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
                }
            })
            .await;
        }
    }
}

async fn serve_requests(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    handler: &RequestHandler,
    connections: &Connections,
    connection: &Connection,
) {
    let respond =
        |request| async move { Ok::<_, Infallible>(handler.respond(request, connection).await) };
    {
        let metered = TokioIo::new(Metered::new(&mut stream, connections, connection));
        let mut exchange = pin!(
            http1::Builder::new()
                // A script may hang up as soon as it has written, and its event still counts.
                .half_close(true)
                .header_read_timeout(None)
                .max_buf_size(HEAD_BYTES)
                .max_header_size(HEAD_BYTES)
                .max_headers(HEADERS)
                .serve_connection(metered, service_fn(respond))
        );
        tokio::select! {
            biased;
            _ = &mut exchange => {}
            () = connection.closing.cancelled() => {
                exchange.as_mut().graceful_shutdown();
                let _ = exchange.await;
            }
        }
    }
    // Read the rest first. Closing with unread bytes resets the connection, and the sender would
    // never see the response.
    if connection.phase() == ConnectionPhase::New && !connection.closing.is_cancelled() {
        let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    }
}

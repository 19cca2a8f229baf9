//! A TCP link that a test can break.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{oneshot, watch},
};

use crate::{Port, in_time};

/// Forwards connections to one address until it is dropped.
pub struct Proxy {
    link: watch::Sender<Link>,
    trap: Trap,
    port: Port,
}

/// The text that marks the next reply to be lost, and who is told of that reply.
#[derive(Clone, Default)]
struct Trap(Arc<Mutex<Option<Wanted>>>);

struct Wanted {
    text: String,
    lost: oneshot::Sender<String>,
}

impl Trap {
    fn catches(&self, bytes: &[u8]) -> bool {
        let text = || String::from_utf8_lossy(bytes);
        let wanted = self.0.lock().unwrap().take_if(|wanted| text().contains(&wanted.text));
        wanted.is_some_and(|wanted| wanted.lost.send(text().into()).is_ok())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Whole,
    Cut,
    Stalled,
    RepliesStalled,
}

impl Proxy {
    pub fn to(target: SocketAddr) -> Self {
        let port = Port::reserve();
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(port.addr()).unwrap();
        let (link, watched) = watch::channel(Link::Whole);
        let trap = Trap::default();
        tokio::spawn(serve(socket.listen(128).unwrap(), target, watched, trap.clone()));
        Self { link, trap, port }
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// Its address as a broker's URL.
    pub fn url(&self) -> String {
        format!("nats://{}", self.addr())
    }

    /// Closes every connection, new ones too. Whatever was stalled is lost.
    pub fn cut(&self) {
        self.link.send_replace(Link::Cut);
    }

    /// Keeps connections open but passes nothing on, like a network that drops packets.
    pub fn stall(&self) {
        self.link.send_replace(Link::Stalled);
    }

    /// Lets requests reach the target, and holds back what it answers.
    pub fn stall_replies(&self) {
        self.link.send_replace(Link::RepliesStalled);
    }

    /// Drops the next reply that contains `text`, and closes that one connection. This takes
    /// effect at once; the future gives what was dropped.
    pub fn lose_reply(&self, text: &str) -> impl Future<Output = String> + use<> {
        let (lost, reply) = oneshot::channel();
        *self.trap.0.lock().unwrap() = Some(Wanted { text: text.into(), lost });
        async { in_time("a reply to lose", reply).await.unwrap() }
    }

    /// Forwards again, beginning with whatever was stalled.
    pub fn mend(&self) {
        self.link.send_replace(Link::Whole);
    }
}

async fn serve(listener: TcpListener, target: SocketAddr, link: watch::Receiver<Link>, trap: Trap) {
    let mut owner = link.clone();
    loop {
        tokio::select! {
            Ok((client, _)) = listener.accept() => {
                tokio::spawn(relay(client, target, link.clone(), trap.clone()))
            }
            () = async { while owner.changed().await.is_ok() {} } => return,
        };
    }
}

async fn relay(
    mut client: TcpStream,
    target: SocketAddr,
    mut link: watch::Receiver<Link>,
    trap: Trap,
) {
    let (requests, replies) = (link.clone(), link.clone());
    let forward = async {
        let mut server = TcpStream::connect(target).await.ok()?;
        client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let passing_requests = [Link::Whole, Link::RepliesStalled];
        tokio::select! {
            end = pump(from_client, to_server, requests, &passing_requests, Trap::default()) => end,
            end = pump(from_server, to_client, replies, &[Link::Whole], trap) => end,
        }
    };
    tokio::select! {
        biased;
        _ = link.wait_for(|link| *link == Link::Cut) => {}
        _ = forward => {}
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut link: watch::Receiver<Link>,
    passing: &[Link],
    trap: Trap,
) -> Option<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let size = from.read(&mut buffer).await.unwrap_or(0);
        // A stalled link hides a hang-up too.
        link.wait_for(|link| passing.contains(link)).await.ok()?;
        if size == 0 || trap.catches(&buffer[..size]) {
            return Some(());
        }
        to.write_all(&buffer[..size]).await.ok()?;
    }
}

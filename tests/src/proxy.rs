//! A TCP link that a test can break.

use std::net::SocketAddr;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
};

use crate::Port;

/// Forwards connections to one address until it is dropped.
pub struct Proxy {
    link: watch::Sender<Link>,
    port: Port,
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
        tokio::spawn(serve(socket.listen(128).unwrap(), target, watched));
        Self { link, port }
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

    /// Forwards again, beginning with whatever was stalled.
    pub fn mend(&self) {
        self.link.send_replace(Link::Whole);
    }
}

async fn serve(listener: TcpListener, target: SocketAddr, link: watch::Receiver<Link>) {
    let mut owner = link.clone();
    loop {
        tokio::select! {
            Ok((client, _)) = listener.accept() => tokio::spawn(relay(client, target, link.clone())),
            () = async { while owner.changed().await.is_ok() {} } => return,
        };
    }
}

async fn relay(mut client: TcpStream, target: SocketAddr, mut link: watch::Receiver<Link>) {
    let (requests, replies) = (link.clone(), link.clone());
    let forward = async {
        let mut server = TcpStream::connect(target).await.ok()?;
        client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            end = pump(from_client, to_server, requests, &[Link::Whole, Link::RepliesStalled]) => end,
            end = pump(from_server, to_client, replies, &[Link::Whole]) => end,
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
) -> Option<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let size = from.read(&mut buffer).await.unwrap_or(0);
        // A stalled link hides a hang-up too.
        link.wait_for(|link| passing.contains(link)).await.ok()?;
        if size == 0 {
            return Some(());
        }
        to.write_all(&buffer[..size]).await.ok()?;
    }
}

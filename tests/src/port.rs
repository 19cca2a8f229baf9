//! Ports that stay a test's own while its server is down.

use std::{
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    ops::Range,
    sync::atomic::{AtomicU32, Ordering},
};

/// Below what systems hand out for port 0 and for outgoing connections.
const PORTS: Range<u32> = 12_000..32_000;

/// A loopback TCP port that no other test is given until this is dropped.
#[derive(Debug)]
pub struct Port {
    /// The UDP port of the same number is the lock: it holds across processes, and dies with ours.
    lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        static TAKEN: AtomicU32 = AtomicU32::new(0);
        let first = std::process::id().wrapping_mul(997);
        PORTS
            .into_iter()
            .find_map(|_| {
                let offset = first.wrapping_add(TAKEN.fetch_add(1, Ordering::Relaxed));
                Self::claim(PORTS.start + offset % (PORTS.end - PORTS.start)).ok()
            })
            .expect("no free port")
    }

    fn claim(port: u32) -> std::io::Result<Self> {
        let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, port as u16));
        let lock = UdpSocket::bind(addr)?;
        // Bound but never listening, so a copy in a child being spawned is in nobody's way.
        let probe = tokio::net::TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(addr)?;
        Ok(Self { lock })
    }

    pub fn addr(&self) -> SocketAddr {
        self.lock.local_addr().unwrap()
    }
}

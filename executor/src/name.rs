//! The name of an executor that was given none.

use keylane_config::Config;

/// `HOST` for the first executor of a config and pool on this host, then `HOST-2` and so on. An
/// executor that restarts thus gets its old name, and with it its slot.
pub(crate) struct DefaultName {
    pub text: String,
    /// Keeps the name until the process ends, however it ends.
    _reservation: Option<std::os::unix::net::UnixDatagram>,
}

impl DefaultName {
    pub fn reserve(config: &Config, pool: &str) -> Self {
        let host = hostname();
        for number in 1.. {
            let reservation = match bind(config, pool, number) {
                Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => continue,
                // Without a reservation they share the name, and the leases tell them apart.
                bound => bound.ok(),
            };
            let text = if number == 1 { host } else { format!("{host}-{number}") };
            return Self { text, _reservation: reservation };
        }
        unreachable!("a host has fewer executors than there are numbers")
    }
}

fn hostname() -> String {
    let system = rustix::system::uname();
    let name = system.nodename().to_string_lossy();
    if name.trim().is_empty() { "executor".into() } else { name.trim().into() }
}

#[cfg(target_os = "linux")]
fn bind(
    config: &Config,
    pool: &str,
    number: u64,
) -> std::io::Result<std::os::unix::net::UnixDatagram> {
    use std::os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    };

    let dir = config.dir.as_os_str().as_encoded_bytes();
    let scope = keylane_model::Digest::of(&[config.name.as_bytes(), dir, pool.as_bytes()]);
    let name = format!("keylane/executor/{:032x}/{number}", scope.0);
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    socket.shutdown(std::net::Shutdown::Both)?;
    Ok(socket)
}

#[cfg(not(target_os = "linux"))]
fn bind(_: &Config, _: &str, _: u64) -> std::io::Result<std::os::unix::net::UnixDatagram> {
    Err(std::io::ErrorKind::Unsupported.into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn executors_on_one_host_get_the_lowest_free_name() {
        let dir = tempfile::tempdir().unwrap();
        let config = Config { dir: dir.path().into(), ..Config::default() };
        let first = DefaultName::reserve(&config, "default");
        let second = DefaultName::reserve(&config, "default");
        assert_eq!([&*first.text, &*second.text], [hostname(), format!("{}-2", hostname())]);
        drop(first);
        assert_eq!(DefaultName::reserve(&config, "default").text, hostname());
    }
}

//! Collects orphaned processes when the executor is PID 1, as it is in a container.

use rustix::process::{WaitOptions, getpid, wait, waitpid};
use tokio::signal::unix::{SignalKind, signal};

use super::tree::{self, ProcessTree};

/// As PID 1, collects the orphans that commands leave, for ever. Otherwise returns at once.
pub(crate) async fn reap_as_init() {
    let own = getpid();
    if !own.is_init() {
        return;
    }
    let Ok(mut exits) = signal(SignalKind::child()) else { return };
    while exits.recv().await.is_some() {
        let Some(init) = tree::stat(own).filter(|_| tree::is_visible()) else {
            while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
            continue;
        };
        // Children in this session belong to other code in this process, which awaits them.
        for child in ProcessTree::new().children(own).into_iter().filter_map(tree::stat) {
            if child.zombie && child.session != init.session {
                let _ = waitpid(Some(child.pid), WaitOptions::NOHANG);
            }
        }
    }
}

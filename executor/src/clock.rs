//! The clock that leases are counted on. All processes of a machine share it. It keeps running
//! while the machine is suspended, because the coordinator's clock runs on too.

use std::time::Duration;

use keylane_service::host;
use rustix::time::{ClockId, clock_gettime};

#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::Boottime;
/// On macOS this one runs through sleep.
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;

pub(crate) fn now() -> Duration {
    match host::simulated() {
        Some(host) => host.uptime(),
        None => Duration::try_from(clock_gettime(CLOCK)).unwrap_or_default(),
    }
}

pub(crate) async fn sleep_until(moment: Duration) {
    if host::simulated().is_some() {
        return tokio::time::sleep(moment.saturating_sub(now())).await;
    }
    #[cfg(target_os = "linux")]
    if now() < moment && alarm(moment).await.is_ok() {
        return;
    }
    // The runtime's timers stop during suspend, so check the clock often.
    while let Some(left) = moment.checked_sub(now()) {
        tokio::time::sleep(left.min(Duration::from_millis(50))).await;
    }
}

#[cfg(target_os = "linux")]
async fn alarm(moment: Duration) -> std::io::Result<()> {
    use rustix::time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
        timerfd_settime,
    };
    use tokio::{io::AsyncReadExt, net::unix::pipe};

    let timer =
        timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
    let it_value = Timespec::try_from(moment).map_err(std::io::Error::other)?;
    let setting = Itimerspec { it_interval: Timespec::default(), it_value };
    timerfd_settime(&timer, TimerfdTimerFlags::ABSTIME, &setting)?;
    // It reads like a pipe, which the runtime can await without unsafe code.
    pipe::Receiver::from_owned_fd_unchecked(timer)?.read_u64().await.map(drop)
}

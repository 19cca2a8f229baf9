//! Work that would hold up the runtime's threads.
//!
//! A simulation has one thread, so there the work runs in one piece after a simulated delay.

use tokio::{
    sync::{Semaphore, mpsc, mpsc::error::TrySendError},
    task::JoinHandle,
    time::sleep,
};

use crate::host;

/// Starts `work` on another thread. It must not wait for async code.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let Some(delay) = host::simulated().map(|host| host.work_time()) else {
        return tokio::task::spawn_blocking(work);
    };
    tokio::spawn(async move {
        sleep(delay).await;
        work()
    })
}

/// Hands an item to async code, waiting for room. It returns false once nobody wants any more.
pub type Sink<T> = Box<dyn FnMut(T) -> bool + Send>;
/// The items that async code sends, each waited for.
pub type Source<T> = Box<dyn Iterator<Item = T> + Send>;

/// Starts `work` on another thread, which gets at most `queue` items ahead of the receiver.
pub fn produce<T: Send + 'static, R: Send + 'static>(
    queue: usize,
    work: impl FnOnce(Sink<T>) -> R + Send + 'static,
) -> (mpsc::Receiver<T>, JoinHandle<R>) {
    let queue = if host::simulated().is_some() { Semaphore::MAX_PERMITS } else { queue };
    let (sender, receiver) = mpsc::channel(queue);
    let sink = move |item| match sender.try_send(item) {
        Ok(()) => true,
        Err(TrySendError::Full(item)) => sender.blocking_send(item).is_ok(),
        Err(TrySendError::Closed(_)) => false,
    };
    (receiver, spawn(move || work(Box::new(sink))))
}

/// Starts `work` on another thread, which the sender gets at most `queue` items ahead of.
pub fn consume<T: Send + 'static, R: Send + 'static>(
    queue: usize,
    work: impl FnOnce(Source<T>) -> R + Send + 'static,
) -> (mpsc::Sender<T>, JoinHandle<R>) {
    let (sender, mut receiver) = mpsc::channel(queue);
    if host::simulated().is_none() {
        let source = std::iter::from_fn(move || receiver.blocking_recv());
        return (sender, spawn(move || work(Box::new(source))));
    }
    let in_one_piece = async move {
        let mut items = Vec::new();
        while receiver.recv_many(&mut items, queue).await > 0 {}
        work(Box::new(items.into_iter()))
    };
    (sender, tokio::spawn(in_one_piece))
}

//! One life of a service: a paused runtime that runs only when it is stepped.
//!
//! A crash drops the runtime, and a freeze leaves it unstepped. Between steps its clock is behind
//! the world's, so what its timers do is seen outside a little late, as on a busy machine.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use async_nats::{Message, Subject};
use keylane_model::Time;
use keylane_service::{
    host::{self, SimulatedHost},
    transport::{Outgoing, Transport},
};
use tokio::{
    runtime::{Builder, Runtime},
    sync::{mpsc, oneshot, watch},
    time::{self, Instant},
};

use crate::{dice::Dice, plan::EPOCH};

/// Something to do inside a process.
pub type Input = Box<dyn FnOnce()>;

pub enum Output {
    Publish(Outgoing, Option<oneshot::Sender<Message>>),
    Subscribe(Subject, mpsc::UnboundedSender<Message>),
}

/// What a process's connections share.
#[derive(Default)]
pub struct Wire {
    pub connected: AtomicBool,
    pub disconnects: watch::Sender<u64>,
    connections: AtomicUsize,
    /// Each with the number of its connection.
    outputs: Mutex<Vec<(usize, Output)>>,
}

struct Connection {
    wire: Arc<Wire>,
    number: usize,
}

impl Connection {
    fn send(&self, output: Output) {
        self.wire.outputs.lock().unwrap().push((self.number, output));
    }
}

impl Transport for Connection {
    fn publish(&self, message: Outgoing) {
        self.send(Output::Publish(message, None));
    }

    fn request(&self, message: Outgoing) -> oneshot::Receiver<Message> {
        let (sender, answer) = oneshot::channel();
        self.send(Output::Publish(message, Some(sender)));
        answer
    }

    fn subscribe(&self, subject: Subject) -> mpsc::UnboundedReceiver<Message> {
        let (sender, messages) = mpsc::unbounded_channel();
        self.send(Output::Subscribe(subject, sender));
        messages
    }

    fn is_connected(&self) -> bool {
        self.wire.connected.load(Relaxed)
    }

    fn disconnects(&self) -> watch::Sender<u64> {
        self.wire.disconnects.clone()
    }

    fn max_payload(&self) -> usize {
        1 << 20
    }
}

struct Host {
    /// When the process began, by the world's clock and by its runtime's.
    born: (Duration, Instant),
    /// How far the wall clock is off, in microseconds.
    skew: Cell<i64>,
    dice: RefCell<Dice>,
    wire: Arc<Wire>,
}

impl SimulatedHost for Host {
    fn wall_clock(&self) -> Time {
        Time((EPOCH + self.uptime()).0.saturating_add_signed(self.skew.get()))
    }

    fn uptime(&self) -> Duration {
        self.born.0 + self.born.1.elapsed()
    }

    fn random(&self) -> u64 {
        self.dice.borrow_mut().nonce()
    }

    fn work_time(&self) -> Duration {
        Duration::from_millis(self.dice.borrow_mut().pick(&[0, 0, 0, 0, 0, 0, 1, 40]))
    }

    fn connect(&self) -> Option<Arc<dyn Transport>> {
        let number = self.wire.connections.fetch_add(1, Relaxed);
        let connection = Connection { wire: self.wire.clone(), number };
        connection.is_connected().then(|| Arc::new(connection) as _)
    }
}

pub struct Process {
    runtime: Runtime,
    host: Rc<Host>,
    /// How far its runtime has got, by the world's clock.
    pub clock: Duration,
    pub inputs: Vec<Input>,
    /// It was frozen, so its clock jumps and all the timers that it missed fire at once.
    pub was_frozen: bool,
}

impl Process {
    pub fn new(now: Duration, dice: Dice) -> Self {
        let mut builder = Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().expect("it needs no I/O");
        let born = (now, runtime.block_on(async { Instant::now() }));
        let host = Host { born, skew: 0.into(), dice: dice.into(), wire: Arc::default() };
        Self { runtime, host: Rc::new(host), clock: now, inputs: Vec::new(), was_frozen: false }
    }

    pub fn wire(&self) -> &Arc<Wire> {
        &self.host.wire
    }

    pub fn set_skew(&self, micros: i64) {
        self.host.skew.set(micros);
    }

    /// Runs its timers up to `now`, then its inputs and all that they wake.
    pub fn step(&mut self, now: Duration) -> Vec<(usize, Output)> {
        let Self { runtime, host, clock, inputs, was_frozen } = self;
        let step = async {
            if std::mem::take(was_frozen) {
                time::advance(now - *clock).await;
            } else if now > *clock {
                time::sleep(now - *clock).await;
            }
            if !inputs.is_empty() {
                inputs.drain(..).for_each(|input| input());
                // A paused clock moves on only when every task is idle.
                time::sleep(Duration::from_millis(1)).await;
            }
            *clock = host.uptime();
        };
        host::run_on(host.clone(), || runtime.block_on(step));
        std::mem::take(&mut host.wire.outputs.lock().unwrap())
    }

    /// Whatever its tasks send as they are dropped goes nowhere.
    pub fn kill(self) {
        host::run_on(self.host, || drop(self.runtime));
    }
}

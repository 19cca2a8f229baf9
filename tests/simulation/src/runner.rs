//! Runs each seed in a process of its own: this program, started again.
//!
//! Hash maps, and tokio's choices in `select!` and among waiters, draw on the system's randomness and
//! on counters that last as long as the process. A new process with constant randomness makes them
//! the same in each run. It also lets a panic anywhere end the seed, even one that a service catches.

use std::{
    collections::BTreeSet,
    env, fmt, panic,
    path::PathBuf,
    process::{self, Command, Stdio},
    sync::Mutex,
    thread,
    time::Duration,
};

use keylane_model::Safeguard;
use serde::{Deserialize, Serialize};

use crate::world::World;

/// The variable that holds a child's `Job`, and the test that runs it.
const JOB: &str = "KEYLANE_SIMULATION_JOB";
const CHILD: &str = "runner::child";
/// Virtual time stands still while a task spins, so only real time can end such a run.
const HUNG_AFTER: Duration = Duration::from_secs(120);

/// The standard library lets a program replace this function of the C library.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: u32) -> isize {
    if length > 0 {
        // SAFETY: the caller gives a buffer of this length.
        unsafe { buffer.write_bytes(7, length) };
    }
    length as isize
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Options {
    pub trace: bool,
    pub sabotage: Option<Safeguard>,
}

#[derive(Serialize, Deserialize)]
struct Job {
    seed: u64,
    options: Options,
    spool: PathBuf,
}

/// What a run that kept every promise went through.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Of every message that reached the broker, and its time.
    pub digest: u64,
    pub events: u64,
    pub seconds: u64,
    /// Outcomes and rare turns, by name.
    pub reached: BTreeSet<String>,
}

pub struct Failure {
    pub seed: u64,
    pub message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, message } = self;
        writeln!(f, "seed {seed}: {message}")?;
        // A dependency's debug checks use hash maps of their own, so the profile is part of the run.
        let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
        write!(f, "  replay it: make simulate SEEDS={seed} PROFILE={profile}")
    }
}

pub fn run(seed: u64, options: Options) -> Result<Report, Failure> {
    let spool = tempfile::tempdir().expect("a folder for the spool");
    let job = Job { seed, options, spool: spool.path().into() };
    let output = Command::new(env::current_exe().expect("this program's path"))
        .args([CHILD, "--exact", "--ignored", "--nocapture", "--quiet"])
        .env(JOB, serde_json::to_string(&job).expect("plain data"))
        .stdout(if options.trace { Stdio::inherit() } else { Stdio::null() })
        .output()
        .expect("this program starts");
    serde_json::from_slice(&output.stderr).map_err(|_| {
        let said = String::from_utf8_lossy(&output.stderr);
        let message = if said.is_empty() { output.status.to_string() } else { said.trim().into() };
        Failure { seed, message }
    })
}

/// Runs the seeds on every core, and hands over each result as it comes.
pub fn run_all(
    seeds: impl Iterator<Item = u64> + Send,
    each: impl FnMut(u64, Result<Report, Failure>) + Send,
) {
    let (seeds, each) = (Mutex::new(seeds), Mutex::new(each));
    let next = || seeds.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let result = run(seed, Options::default());
                    each.lock().unwrap()(seed, result);
                }
            });
        }
    });
}

/// Writes its report, or why it failed, to stderr.
#[test]
#[ignore = "the other tests start it"]
fn child() {
    let Ok(job) = env::var(JOB) else { return };
    let Job { seed, options, spool } = serde_json::from_str(&job).expect("`run` wrote it");
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        eprintln!("{} (at {place})", panic.payload_as_str().unwrap_or_default());
        process::exit(1);
    }));
    thread::spawn(|| {
        thread::sleep(HUNG_AFTER);
        panic!("the run hangs");
    });
    if options.trace {
        tracing_subscriber::fmt().without_time().with_target(false).with_ansi(false).init();
    }
    options.sabotage.into_iter().for_each(Safeguard::take_out);
    let mut world = World::new(seed, spool, options.trace);
    world.run();
    let report = Report {
        digest: world.digest(),
        events: world.check.admitted(),
        seconds: world.now.as_secs(),
        reached: world.check.reached.iter().map(ToString::to_string).collect(),
    };
    eprintln!("{}", serde_json::to_string(&report).expect("plain data"));
    // The services are still running, and have nothing to tidy up.
    process::exit(0);
}

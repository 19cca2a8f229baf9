//! Runs many seeds, or shows one.
//!
//! It is an example, because `cargo install --git` refuses a repository with two binaries.

use std::{collections::BTreeMap, process::ExitCode, time::Instant};

use keylane_simulation::{Options, run};

const USAGE: &str = "usage: simulate seeds FIRST COUNT | trace SEED";
const FAILURES_SHOWN: u32 = 20;

fn main() -> ExitCode {
    let mut args = std::env::args().skip(1);
    let verb = args.next();
    let numbers: Result<Vec<u64>, _> = args.map(|number| number.parse()).collect();
    let (first, count, trace) = match (verb.as_deref(), numbers.as_deref()) {
        (Some("seeds"), Ok(&[first, count])) => (first, count, false),
        (Some("trace"), Ok(&[seed])) => (seed, 1, true),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    if !trace {
        // Each failure is printed below, with its seed.
        std::panic::set_hook(Box::new(|_| {}));
    }
    let (began, mut events, mut failures) = (Instant::now(), 0, 0);
    let mut turns = BTreeMap::new();
    for (seed, done) in (first..first.saturating_add(count)).zip(1..) {
        match run(seed, Options { trace, sabotage: None }) {
            Ok(report) => {
                events += report.events;
                report.reached.into_iter().for_each(|turn| _ = turns.entry(turn).or_insert(seed));
            }
            Err(failure) => {
                println!("{failure}");
                failures += 1;
            }
        }
        if done % 5000 == 0 || done == count || failures == FAILURES_SHOWN {
            let seconds = began.elapsed().as_secs_f64();
            println!("{done} seeds, {events} events, {failures} failures, {seconds:.1} s");
        }
        if failures == FAILURES_SHOWN {
            break;
        }
    }
    println!("the first seed to reach each turn: {turns:?}");
    ExitCode::from(u8::from(failures > 0))
}

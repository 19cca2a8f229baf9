//! `exec` and `shell`.

use std::{
    io,
    path::{Path, PathBuf},
};

use keylane_config::template::action::Value;
use keylane_model::{limits::OUTPUT_BYTES, text, wire::Verdict};
use rustix::io::Errno;
use tracing::info;

use super::{
    Ended,
    environment::Environment,
    facts::Facts,
    secrets::Secrets,
    stop::{Limits, Stop},
};
use crate::guard::{Ending, Guards, Launch, Refusal};

/// `EX_DATAERR`: the input is wrong, so another attempt would not help.
const FAILED_FOR_GOOD: i32 = 65;

pub(super) struct Command<'a> {
    pub argv: Vec<String>,
    pub env: Vec<(String, Value)>,
    pub dir: PathBuf,
    pub inherited: &'a Environment,
}

impl Command<'_> {
    pub async fn run(
        self,
        guards: &Guards,
        facts: Facts<'_>,
        limits: &Limits<'_>,
        secrets: &mut Secrets,
    ) -> Result<Ended, Ended> {
        let Self { argv, env: own, dir, inherited } = self;
        let mut env = inherited.changes.clone();
        env.push(("PWD".into(), Some(dir.clone().into())));
        for (name, value) in facts.variables() {
            if value.contains('\0') {
                return Err(Ended::for_good(format!(
                    "{name} would hold a NUL character, which a command cannot be given; \
                     send the event without it"
                )));
            }
            env.push((name.into(), Some(value.into())));
        }
        for (name, value) in own {
            env.push((name, Some(secrets.resolve(value)?.into())));
        }
        let program = text::head(argv.first().map_or("", String::as_str), 500).to_owned();
        let keep = secrets.to_keep(OUTPUT_BYTES);
        let launch = Launch { argv, dir: dir.clone().into(), env, keep };

        let task = facts.task;
        info!(
            route = &*task.route,
            key = &*task.key,
            id = &*task.id,
            attempt = task.attempt,
            "action started"
        );
        let mut reason = Stop::Aborted;
        let stop = async { reason = limits.asked_to_stop().await };
        let (deadline, leased) = limits.lease();
        let exit = guards.run(launch, facts.payload.bytes, deadline, leased, stop).await;
        let ended = match exit.ending {
            Ending::Code(0) => Ended::done(),
            Ending::Code(FAILED_FOR_GOOD) => Ended::for_good("exit status 65"),
            Ending::Code(code) => Ended::failed(format!("exit status {code}")),
            Ending::Signal(signal) => Ended::failed(format!("killed by signal {signal}")),
            Ending::Stopped => reason.into(),
            Ending::Lapsed => Stop::LeaseLost.into(),
            Ending::Unguarded => {
                Ended::new(Verdict::Interrupted, "its guard process died, so its end is unknown")
            }
            Ending::NotStarted(Refusal::Lapsed) => Ended::not_started(),
            Ending::NotStarted(Refusal::System(errno)) => explain(errno, &program, &dir),
            Ending::NotStarted(Refusal::Other(why)) => {
                Ended::failed(format!("cannot run {program:?}: {why}"))
            }
        };
        Ok(ended.with_output(exit.output))
    }
}

/// A missing program is worth another attempt, since it may be on its way.
fn explain(errno: i32, program: &str, dir: &Path) -> Ended {
    let is_path = program.contains('/');
    let why = match Errno::from_raw_os_error(errno) {
        Errno::TOOBIG => {
            return Ended::for_good(format!(
                "cannot run {program:?}: an argument or variable is too long for the system; \
                 read the value from stdin instead"
            ));
        }
        _ if !dir.is_dir() => format!("its folder {} does not exist; check `dir`", dir.display()),
        Errno::NOENT if is_path && dir.join(program).exists() => {
            "the interpreter on its #! line is not found; check that line, and that it does not \
             end in CRLF"
                .into()
        }
        Errno::NOENT if is_path => format!("not found from {}", dir.display()),
        Errno::NOENT if program.contains(' ') => {
            "not found in PATH; give each argument as an element of `exec`, or use `shell`".into()
        }
        Errno::NOENT => "not found in PATH; install it, or give a path such as ./NAME".into(),
        Errno::ACCESS => "permission denied; make it executable with `chmod +x`".into(),
        Errno::NOEXEC => "it is no program for this system; begin a script with #!/bin/sh".into(),
        _ => io::Error::from_raw_os_error(errno).to_string(),
    };
    Ended::failed(format!("cannot run {program:?}: {why}"))
}

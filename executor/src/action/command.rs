//! The `exec` and `shell` actions, which run a command under a guard.

use std::{
    io,
    path::{Path, PathBuf},
};

use keylane_config::template::action::Value;
use keylane_model::{limits::OUTPUT_BYTES, text, wire::Verdict};
use rustix::io::Errno;
use tracing::info;

use super::{
    budget::Reservation,
    context::ActionContext,
    end::AttemptEnd,
    environment::Environment,
    secrets::Secrets,
    stop::{StopConditions, StopReason},
};
use crate::guard::{ExitReason, Guards, Launch, StartError, Urgency};

/// `EX_DATAERR`: the input is wrong, so another attempt would not help.
const FAILED_FOR_GOOD: i32 = 65;

pub(super) struct Command<'a> {
    pub argv: Vec<String>,
    pub env: Vec<(String, Value)>,
    pub dir: PathBuf,
    pub inherited: &'a Environment,
    pub reservation: Option<Reservation>,
}

impl Command<'_> {
    pub async fn run(
        self,
        guards: &Guards,
        context: ActionContext<'_>,
        stops: &StopConditions<'_>,
        secrets: &mut Secrets,
    ) -> Result<AttemptEnd, AttemptEnd> {
        let Self { argv, env: own, dir, inherited, reservation } = self;
        let mut env = inherited.changes.clone();
        env.push(("PWD".into(), Some(dir.clone().into())));
        for (name, value) in context.variables() {
            if value.contains('\0') {
                return Err(AttemptEnd::for_good(format!(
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
        let launch = Launch {
            argv,
            dir: dir.clone().into(),
            env,
            keep,
            stop: stops.method(),
            is_worker: false,
        };

        let task = context.task;
        info!(
            route = &*task.route,
            key = &*task.key,
            id = &*task.id,
            attempt = task.attempt,
            "action started"
        );
        let mut stop_reason = StopReason::Aborted;
        let stop = async {
            stop_reason = stops.asked_to_stop().await;
            Urgency::AfterGrace
        };
        let (deadline, leased) = stops.lease();
        let (stdin, taken) = (context.payload.bytes, || drop(reservation));
        let exit = guards.run(launch, stdin, taken, deadline, leased, stop).await;
        let ended = match exit.reason {
            ExitReason::Code(0) => AttemptEnd::done(),
            ExitReason::Code(FAILED_FOR_GOOD) => AttemptEnd::for_good("exit status 65"),
            ExitReason::Code(code) => AttemptEnd::failed(format!("exit status {code}")),
            ExitReason::Signal(signal) => AttemptEnd::failed(format!("killed by signal {signal}")),
            ExitReason::Stopped => stop_reason.into(),
            ExitReason::Lapsed => StopReason::LeaseLost.into(),
            ExitReason::Unguarded => AttemptEnd::new(
                Verdict::Interrupted,
                "its guard process died, so its end is unknown",
            ),
            ExitReason::NotStarted(StartError::Lapsed) => AttemptEnd::not_started(),
            ExitReason::NotStarted(StartError::System(errno)) => explain(errno, &program, &dir),
            ExitReason::NotStarted(StartError::Other(why)) => {
                AttemptEnd::failed(format!("cannot run {program:?}: {why}"))
            }
        };
        Ok(ended.with_output(exit.output))
    }
}

/// Explains why a command did not start. A missing program is retried, since it may be installed
/// soon.
pub(super) fn explain(errno: i32, program: &str, dir: &Path) -> AttemptEnd {
    let is_path = program.contains('/');
    let why = match Errno::from_raw_os_error(errno) {
        Errno::TOOBIG => {
            return AttemptEnd::for_good(format!(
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
    AttemptEnd::failed(format!("cannot run {program:?}: {why}"))
}

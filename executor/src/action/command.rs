//! The `exec` and `shell` actions, which run a command under a guard.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use keylane_config::template::action::Value;
use keylane_model::{Step, limits::OUTPUT_BYTES, text, wire::Verdict};
use rustix::io::Errno;
use tracing::{debug, info};

use super::{
    budget::Reservation,
    context::ActionContext,
    end::AttemptEnd,
    environment::Environment,
    exit,
    secrets::Secrets,
    stop::{StopConditions, StopReason},
    survivors::Survivors,
};
use crate::{
    guard::{ExitReason, Guards, Launch, Observer, StartError, Urgency},
    logs::{Cleaner, LogWriter},
    tenure::Tenure,
};

pub(super) struct Command<'a> {
    pub argv: Vec<String>,
    pub env: Vec<(String, Value)>,
    pub dir: PathBuf,
    pub inherited: &'a Environment,
    pub reservation: Option<Reservation>,
    pub log: Option<LogWriter>,
    pub guards: &'a Arc<Guards>,
    pub survivors: &'a Survivors,
    pub tenure: &'a Arc<Tenure>,
}

impl Command<'_> {
    pub async fn run(
        self,
        context: ActionContext<'_>,
        stops: &StopConditions<'_>,
        secrets: &mut Secrets,
    ) -> Result<AttemptEnd, AttemptEnd> {
        let Self { argv, env: own, dir, inherited, reservation, log, guards, survivors, tenure } =
            self;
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
        let task = context.task;
        let launch = Launch {
            argv,
            dir: dir.clone().into(),
            env,
            keep,
            keeps_stdout: task.keeps_result,
            log: log.as_ref().map(|log| log.bytes),
            stop: stops.method(),
            handover: (!task.idempotent)
                .then(|| survivors.handover(task, tenure, secrets))
                .flatten(),
            is_worker: false,
        };

        let (route, key, id, attempt) = (&*task.route, &*task.key, &*task.id, task.attempt);
        if route.ends_with(Step::CHECK_SUFFIX) {
            debug!(route, key, id, attempt, "action started");
        } else {
            info!(route, key, id, attempt, "action started");
        }
        let mut stop_reason = StopReason::Aborted;
        let stop = async {
            stop_reason = stops.asked_to_stop().await;
            Urgency::AfterGrace
        };
        let (deadline, leased) = stops.lease();
        let mut running = Running { reservation, log: log.map(|log| (log, secrets.cleaner())) };
        let stdin = context.payload.bytes;
        let (exit, finished) =
            guards.run(launch, stdin, &mut running, deadline, leased, stop).await;
        running.reservation = None;
        let end = match &exit.reason {
            ExitReason::NotStarted(StartError::System(errno)) => explain(*errno, &program, &dir),
            ExitReason::NotStarted(StartError::Other(why)) => {
                AttemptEnd::failed(format!("cannot run {program:?}: {why}"))
            }
            _ => exit::attempt_end(exit, stop_reason),
        };
        let Some(mut finished) = finished else {
            running.end_log(end.verdict, &end.error);
            return Ok(end);
        };
        let (guards, tenure, number) = (guards.clone(), tenure.clone(), task.number);
        let (verdict, error) = (end.verdict, end.error.clone());
        tokio::spawn(tenure.finished_guards.clone().track_future(async move {
            // A log that lacks the end of the output gets no end, which tells its readers so.
            if finished.read_output(|dropped, piece| running.output(dropped, piece)).await {
                running.end_log(verdict, &error);
            }
            if finished.has_exit {
                tenure.reported(number).await;
            }
            guards.release(finished).await;
        }));
        Ok(end)
    }
}

/// What the executor holds for a command that runs.
struct Running {
    /// For its stdin.
    reservation: Option<Reservation>,
    log: Option<(LogWriter, Cleaner)>,
}

impl Running {
    fn end_log(self, verdict: Verdict, error: &str) {
        if let Some((mut log, mut cleaner)) = self.log {
            log.write(&cleaner.finish());
            log.end(verdict, error);
        }
    }
}

impl Observer for Running {
    fn stdin_taken(&mut self) {
        self.reservation = None;
    }

    fn output(&mut self, dropped: u64, piece: &[u8]) {
        let Some((log, cleaner)) = &mut self.log else { return };
        if dropped > 0 {
            log.skip(dropped + cleaner.note_gap());
        }
        log.write(&cleaner.feed(piece));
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

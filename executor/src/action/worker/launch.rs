//! Starts one worker process under a guard.

use std::{ffi::OsString, future::pending, io, sync::Arc};

use bytes::Bytes;
use keylane_config::{
    Worker,
    template::action::{Value, WorkerCommand},
};
use keylane_model::{TenureId, Text, text};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    action::{command, secrets::Secrets},
    guard::{ExitReason, Guards, Launch, StartError, StopMethod, Urgency, WorkerPipes},
    tenure::Tenure,
};

/// What the processes of one route have in common. A reload that changes it replaces them.
#[derive(PartialEq)]
pub(super) struct Setup {
    pub route: Text,
    pub worker: Arc<Worker>,
    /// How their environment differs from the executor's, before the worker's own `env`.
    pub inherited: Vec<(String, Option<OsString>)>,
}

/// When and how a guard stops its process. Only tasks that agree on this can share one.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Binding {
    pub tenure: TenureId,
    /// Whether the process dies with the lease, as it must if its tasks are idempotent.
    pub leased: bool,
    pub stop: StopMethod,
}

pub(super) struct Launched {
    pub pipes: WorkerPipes,
    pub secrets: Secrets,
    pub stop: oneshot::Sender<Urgency>,
    /// Completes once the process is dead.
    pub exit: AbortOnDropHandle<ExitReason>,
}

impl Setup {
    pub async fn launch(&self, binding: Binding, tenure: &Tenure) -> Result<Launched, String> {
        let (WorkerCommand { argv, env: own }, process) =
            (self.worker.command(tenure.slot)?, &self.worker.process);
        let (mut env, mut secrets) = (self.inherited.clone(), Secrets::default());
        env.push(("PWD".into(), Some(process.dir.clone().into())));
        env.push(("KEYLANE_ROUTE".into(), Some((*self.route).into())));
        env.push(("KEYLANE_SLOT".into(), Some(tenure.slot.to_string().into())));
        for (name, value) in own {
            let value = match value {
                Value::Text(text) => text,
                Value::Secret(secret) => secrets.read(&secret)?,
            };
            env.push((name, Some(value.into())));
        }
        let dir = process.dir.clone().into();
        let launch = Launch {
            argv,
            dir,
            env,
            keep: 0,
            keeps_stdout: false,
            log: None,
            stop: binding.stop,
            handover: None,
            is_worker: true,
        };

        let no_guard = |cause: io::Error| format!("cannot start a guard process: {cause}");
        let (guard, pipes) = Guards::for_worker().await.map_err(no_guard)?;
        let (stop, asked) = oneshot::channel();
        let asked = async {
            match asked.await {
                Ok(urgency) => urgency,
                Err(_) => pending().await,
            }
        };
        let deadline = tenure.deadline.subscribe();
        // A task of its own, so that no traffic on the pipes delays a new deadline.
        let exit = tokio::spawn(async move {
            guard.run(launch, Bytes::new(), &mut (), deadline, binding.leased, asked).await.0.reason
        });
        Ok(Launched { pipes, secrets, stop, exit: AbortOnDropHandle::new(exit) })
    }

    pub fn explain(&self, error: &StartError) -> String {
        let program = text::head(self.worker.argv.first().map_or("", String::as_str), 200);
        match error {
            StartError::System(errno) => {
                command::explain(*errno, program, &self.worker.process.dir).error
            }
            StartError::Other(why) => format!("cannot run {program:?}: {why}"),
            StartError::Lapsed => "the executor lost its lease".into(),
        }
    }
}

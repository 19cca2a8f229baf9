//! The keys that a route shares with a group's `start` and `stop`.

use crate::file::{
    table::{choices, tables},
    types::{
        Bool, Count, Duration, Either, List, Map, OneOrMany, Required, Scalar, Secret, Size,
        TemplateOrSecret, Text,
    },
};

/// A day, in milliseconds.
const LONGEST_GRACE: u64 = 24 * 3600 * 1000;

tables! {
    /// Where an action runs, and how often it is tried. A route with `group` takes none of these.
    struct RunKeys {
        /// Template: the executors that run it. Default: default.
        pool: Text,
        /// The longest that one attempt may take. Default: 1h.
        timeout: Duration,
        /// Default: 5.
        attempts: Either<Count<1, 1_000_000>, AttemptsChoice>,
        /// The pause between attempts, which doubles each time.
        backoff: BackoffKeys,
        /// The time between the stop signal and SIGKILL. Default: 5s, and none after a lost lease.
        grace: Duration<1, LONGEST_GRACE>,
        /// The signal that asks a command to stop. Default: TERM.
        stop_signal: SignalChoice,
        /// The most output kept of one attempt, or false for none. Default: 10MiB.
        log: Either<Bool, Size<{ 64 << 10 }, { 1 << 30 }>>,
    }

    struct BackoffKeys {
        /// The first pause. Default: 1s.
        min: Duration,
        /// The longest pause. Default: 5m.
        max: Duration,
    }

    struct ActionKeys {
        /// Action: a program and its arguments, each a template.
        exec: List<Scalar>,
        /// Action: a script for sh. Never a template: values come by `env` and stdin.
        shell: Text,
        /// Action: a long-lived program that reads tasks as lines of JSON.
        worker: Either<List<Scalar>, WorkerKeys>,
        /// Variables for `exec`, `shell` or `worker`: templates or secrets.
        env: Map<TemplateOrSecret>,
        /// Where `exec`, `shell` or `worker` starts. Default: the folder of its file.
        dir: Text,
        /// Action: an HTTP request.
        http: HttpKeys,
        /// Action: a NATS message.
        publish: PublishKeys,
        /// The sender's headers that `http` or `publish` passes on. A name may end in `*`.
        pass_headers: List<Text>,
        /// Action: a Rust function, registered with the executor library.
        handler: Text,
    }

    struct WorkerKeys {
        /// The program and its arguments.
        exec: Required<List<Scalar>>,
        /// The most that one executor starts. Default: as many as fill its concurrency.
        processes: Count<1, 10_000>,
        /// How many tasks one process gets at once. Default: 1.
        tasks: Count<1, 10_000>,
        /// Replace a process after this many tasks. Default: never.
        recycle: Count<1, 1_000_000_000>,
    }

    struct HttpKeys {
        /// A template or a secret.
        url: Required<TemplateOrSecret>,
        /// Default: POST.
        method: Text,
        /// Templates or secrets.
        headers: Map<TemplateOrSecret>,
        /// Template. Default: the event's body.
        body: Scalar,
        /// Sign as Standard Webhooks with this secret, or with each of a list.
        sign: OneOrMany<Secret>,
    }

    struct PublishKeys {
        /// Template.
        subject: Required<Text>,
        /// Templates or secrets.
        headers: Map<TemplateOrSecret>,
        /// Template. Default: the event's body.
        body: Scalar,
        /// What counts as done: a stream's ack (the default), sending, or a reply.
        mode: ModeChoice,
    }
}

choices! {
    enum AttemptsChoice { Unlimited = "unlimited" }
    enum SignalChoice {
        Term = "TERM", Int = "INT", Hup = "HUP", Quit = "QUIT", Usr1 = "USR1", Usr2 = "USR2",
    }
    enum ModeChoice { JetStream = "jetstream", Core = "core", Request = "request" }
}

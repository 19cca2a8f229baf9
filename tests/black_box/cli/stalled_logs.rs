//! A service whose stderr is a pipe that nobody reads.

use std::process::Command;

use keylane_tests::{Answer, Broker, Pipeline, Port, Process, Signal, eventually, http};

const CONFIG: &str = r#"
[routes.job]
http.url = "$RECEIVER/job"
backoff = { min = "1ms", max = "1ms" }
"#;

/// `keylane dev` with its stderr on the named pipe `logs`.
struct Stalled {
    pipeline: Pipeline,
    dev: Process,
    ingest: Port,
    admin: Port,
    _broker: Broker,
}

impl Stalled {
    /// Returns once `events` have each failed five times, and logged over 2 KiB each time.
    async fn after_failures(events: usize) -> Self {
        let broker = Broker::start().await;
        let pipeline = Pipeline::new(&broker.url(), CONFIG).await;
        pipeline
            .receiver()
            .answer(|call| Answer::status(if call.id == "good" { 200 } else { 500 }));
        let (ingest, admin) = (Port::reserve(), Port::reserve());
        let [listen, serve] = [&ingest, &admin].map(|port| port.addr().to_string());
        let plain = pipeline.command(&["dev", "--listen", &listen, "--admin", &serve]);
        let mut piped = Command::new("sh");
        piped.args(["-c", r#"mkfifo logs && exec "$@" 2<>logs"#, "sh"]).current_dir(pipeline.dir());
        piped.arg(plain.get_program()).args(plain.get_args());
        piped.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let dev = pipeline.launch(&mut piped);

        pipeline.stream("INBOX").await;
        let long = (0..events).map(|n| (format!("{n:k>1000}"), format!("{n:i>1000}")));
        pipeline.publish_all("job", long, "").await;
        pipeline.wait_for_outcomes(events, |_| true).await;
        Self { pipeline, dev, ingest, admin, _broker: broker }
    }

    /// From now on the pipe is read, into the stderr of the process that is returned.
    fn read_logs(&self) -> Process {
        let mut cat = Command::new("sh");
        // The service has the pipe open for writing, and so does this, in case it exits first.
        cat.args(["-c", "exec cat <>logs >&2"]).current_dir(self.pipeline.dir());
        self.pipeline.launch(&mut cat)
    }

    async fn dropped_lines(&self) -> String {
        let page = http().get(format!("http://{}/metrics", self.admin.addr())).send().await;
        let page = page.unwrap().text().await.unwrap();
        let series = "keylane_log_lines_dropped_total ";
        page.lines().find_map(|line| line.strip_prefix(series)).unwrap().into()
    }
}

#[tokio::test]
async fn work_goes_on_and_the_dropped_lines_are_counted_and_reported() {
    let stalled = Stalled::after_failures(450).await;

    let url = format!("http://{}/in/job?wait=100s", stalled.ingest.addr());
    let answer = http().post(url).header("Keylane-Id", "good").send().await.unwrap();
    assert_eq!(answer.status(), 200);

    let reported = stalled.read_logs().mentioned("log lines were dropped").await.field("lines");
    assert_eq!(reported, stalled.dropped_lines().await);
}

#[tokio::test]
async fn the_last_lines_get_out_if_the_pipe_is_read_in_time() {
    let stalled = Stalled::after_failures(20).await;

    stalled.dev.signal(Signal::TERM);
    let is_closed =
        || async { tokio::net::TcpStream::connect(stalled.admin.addr()).await.is_err() };
    eventually("the services to end", is_closed).await;
    let logs = stalled.read_logs();

    stalled.dev.exited().await.expect(0);
    logs.mentioned("draining; a second signal").await;
    assert_eq!(logs.logs("action failed").len(), 100);
}

#[tokio::test]
async fn a_pipe_that_is_never_read_does_not_prevent_the_exit() {
    Stalled::after_failures(20).await.dev.stop().await;
}

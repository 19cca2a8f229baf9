//! An operator's `keylane` need not be of the services' version.

use std::path::Path;

use keylane_tests::{Answer, Broker, Output, Pipeline, Process, eventually, keylane, released};
use serde_json::Value;

const CONFIG: &str = r#"
[routes.job]
http.url = "$RECEIVER/job"
backoff = { min = "1h", max = "1h" }

[routes.watched]
http.url = "$RECEIVER/watched"
changed = "{{ body }}"

[routes.strict]
http.url = "$RECEIVER/strict"
attempts = 1
on_failure = "block"

[groups.db]
count = 1
max = 3
start.http.url = "$RECEIVER/start"
stop.http.url = "$RECEIVER/stop"
"#;

#[tokio::test]
async fn the_released_commands_work_on_this_version_s_services() {
    let Some(released) = released() else { return };
    operate(&released.join("keylane"), &keylane()).await;
}

#[tokio::test]
async fn this_version_s_commands_work_on_the_released_services() {
    let Some(released) = released() else { return };
    operate(&keylane(), &released.join("keylane")).await;
}

struct Operator<'a> {
    pipeline: &'a Pipeline,
    program: &'a Path,
}

impl Operator<'_> {
    fn spawn(&self, command: &str) -> Process {
        let args = Vec::from_iter(command.split(' '));
        Process::spawn(command, &mut self.pipeline.command_of(self.program, &args))
    }

    async fn run(&self, command: &str) -> Output {
        self.spawn(command).exited().await.expect(0)
    }

    /// Waits until the report has this value, and returns its text for people.
    async fn sees(&self, command: &str, pointer: &str, value: impl Into<Value>) -> Output {
        let value = value.into();
        eventually(&format!("{value} at {pointer} of `{command}`"), || async {
            let report = self.run(&format!("{command} --json")).await.json();
            if report.pointer(pointer) == Some(&value) { Ok(()) } else { Err(report) }
        })
        .await;
        self.run(command).await
    }
}

async fn operate(commands: &Path, services: &Path) {
    let broker = Broker::start().await;
    let pipeline = &Pipeline::new(&broker.url(), CONFIG).await;
    let mut refused = std::collections::HashSet::new();
    pipeline.receiver().answer(move |call| match call.id.split_once('-') {
        Some(("fails", _)) if call.attempt == 1 => Answer::status(500).body("out of cheese"),
        Some(("dies", _)) if refused.insert(call.id.clone()) => Answer::status(400),
        _ => Answer::ok(),
    });
    let services = ["coordinator", "executor"]
        .map(|service| pipeline.launch(&mut pipeline.command_of(services, &[service])));
    for service in &services {
        service.ready().await;
    }
    let operator = Operator { pipeline, program: commands };
    let tail = operator.spawn("tail --last 100");

    Box::pin(send_and_look(&operator)).await;
    Box::pin(control_keys(&operator)).await;
    Box::pin(control_dead_letters(&operator)).await;
    Box::pin(control_the_group(&operator)).await;

    eventually("tail to show an outcome", || async { tail.stdout().contains("dies-1") }).await;
    operator.sees("status", "/incidents", Value::Array(Vec::new())).await;
    for service in services.iter().rev() {
        service.stop().await;
    }
    tail.kill().await;
    operator.run("destroy --yes").await;
    assert!(pipeline.jetstream().await.get_stream("keylane_JOURNAL").await.is_err());
}

async fn send_and_look(operator: &Operator<'_>) {
    // The second is a duplicate, which gets its original's outcome.
    for _ in 0..2 {
        let sent = operator.run("send job web --id first --body hello --wait --json").await;
        sent.says("first").says("done");
    }
    operator.run("send job lines --id line --lines --body one --wait").await;
    assert_eq!(operator.pipeline.receiver().call("line-1").await.text(), "one");
    operator.sees("show first", "/outcomes/0/outcome", "done").await.says("hello");

    operator.run("send job stuck --id fails-1 --body x").await;
    operator.sees("why stuck", "/events/0/obstacle/kind", "backoff").await.says("retry stuck");
    operator.sees("show fails-1", "/unfinished/0/earlier/0/output", "out of cheese").await;
    operator.sees("keys", "/0/key", "stuck").await.says("stuck");
    operator.sees("status", "/slots/0/pool", "default").await.says("watched");
    operator.run("retry stuck").await;
    assert_eq!(operator.pipeline.outcome("fails-1").await.attempts, Some(2));
}

async fn control_keys(operator: &Operator<'_>) {
    let reason = async |id: &str| {
        operator.pipeline.outcome(id).await.reason.map_or("done", |reason| reason.as_str())
    };
    for (target, id) in [("web", "of-key"), ("--route job", "of-route")] {
        operator.run(&format!("pause {target}")).await;
        operator.run(&format!("send job web --id {id} --body x")).await;
        operator.sees("why web", "/events/0/obstacle/kind", "paused").await;
        operator.run(&format!("resume {target}")).await;
        assert_eq!(reason(id).await, "done");
    }

    let _never = operator.pipeline.receiver().hold(|call| call.id == "endless");
    operator.run("send job web --id endless --body x").await;
    operator.sees("why web", "/events/0/running/attempt", 1).await;
    operator.run("cancel endless").await;
    assert_eq!(reason("endless").await, "cancelled");
    operator.spawn("cancel endless").exited().await.expect(1);

    operator.run("send watched lamp --id on --body on --wait").await;
    operator.run("forget lamp").await;
    operator.run("send watched lamp --id on-again --body on").await;
    assert_eq!(reason("on-again").await, "done");

    operator.run("send strict account --id fails-2 --body x").await;
    operator.sees("status", "/blocked", 1).await;
    operator.run("unlock account --as done").await;
    assert_eq!(reason("fails-2").await, "done");
}

async fn control_dead_letters(operator: &Operator<'_>) {
    for id in ["dies-1", "dies-2"] {
        let send = operator.spawn(&format!("send job doomed --id {id} --body x --wait"));
        send.exited().await.expect(1);
    }
    operator.sees("dead list --route job --since 1h", "/1/id", "dies-2").await.says("dies-1");
    operator.run("dead drop dies-2").await;
    operator.run("dead replay --all").await;
    let replayed = |it: &keylane_tests::Outcome| &*it.id == "dies-1" && it.reason.is_none();
    operator.pipeline.wait_for_outcomes(1, replayed).await;
    operator.sees("status", "/dead", 0).await;
    assert_eq!(operator.pipeline.receiver().calls_where(|call| call.id == "dies-2").len(), 1);
}

async fn control_the_group(operator: &Operator<'_>) {
    let steps = || operator.pipeline.receiver().calls_where(|call| call.key.starts_with("db/"));
    for (command, steps_so_far) in
        [("wait db", 1), ("scale db +1", 2), ("deploy db v2", 6), ("replace db 0", 8)]
    {
        operator.run(&format!("group {command}")).await;
        operator.run("group wait db").await;
        assert_eq!(steps().len(), steps_so_far, "after {command}");
    }
    let gate = operator.pipeline.receiver().hold(|_| true);
    operator.run("group deploy db v3").await;
    operator.run("group rollback db").await;
    gate.open();
    operator.run("group wait db").await;
    operator.sees("group status db", "/members/0/version", "v2").await.says("v2");
}

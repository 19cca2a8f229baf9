//! The upgrade that docs/operating.md describes: one process at a time, while events flow.

use std::{collections::BTreeSet, path::Path};

use async_nats::jetstream::stream;
use keylane_tests::{Broker, Pipeline, Port, Process, Signal, eventually, keylane, released};

use super::load::{Load, body};

/// Only a clean stop hands a role on in time. A slow machine then causes no takeover of its own.
const CONFIG: &str = r#"
takeover = "20s"
lease = "1m"

[sources.orders]
stream = "ORDERS"
start = "all"

[routes.job]
http.url = "$RECEIVER/job"
backoff = { min = "10ms", max = "100ms" }
on_done = "after"

[routes.orders]
http.url = "$RECEIVER/orders"
backoff = { min = "10ms", max = "100ms" }

[routes.after]
http.url = "$RECEIVER/after"
backoff = { min = "10ms", max = "100ms" }
"#;

/// The services, in the order of their upgrade.
const EXECUTORS: [usize; 2] = [0, 1];
const STANDBY: usize = 2;
const ACTIVE: usize = 3;
const INGESTS: [usize; 2] = [4, 5];

struct Site<'a> {
    pipeline: &'a Pipeline,
    ports: &'a [Port; 2],
    /// Every process that was ever started, and its place among the services.
    started: Vec<(usize, Process)>,
    config: String,
}

impl Site<'_> {
    async fn start(&mut self, service: usize, program: &Path) {
        let args = match service {
            STANDBY | ACTIVE => format!("coordinator --name coordinator{service}"),
            _ if EXECUTORS.contains(&service) => format!("executor --name executor{service}"),
            _ => {
                let addr = self.ports[service - INGESTS[0]].addr();
                format!("ingest --data spool{service} --listen {addr}")
            }
        };
        let args = Vec::from_iter(args.split(' '));
        let process = self.pipeline.launch(&mut self.pipeline.command_of(program, &args));
        process.ready().await;
        self.started.push((service, process));
    }

    fn process(&self, service: usize) -> Process {
        self.started.iter().rfind(|(own, _)| *own == service).unwrap().1.clone()
    }

    fn processes(&self) -> impl Iterator<Item = Process> {
        (0..=INGESTS[1]).map(|service| self.process(service))
    }

    async fn upgrade(&mut self, service: usize) {
        let old = self.process(service);
        old.stop().await;
        self.start(service, &keylane()).await;
        if EXECUTORS.contains(&service) {
            assert_eq!(self.process(service).slot().await, old.slot().await);
        }
    }

    /// Adds a route, which every service must take up whatever its version.
    async fn reload(&mut self, route: &str) {
        let before = Vec::from_iter(self.processes().map(|it| it.logs("config reloaded").len()));
        self.config += &format!("[routes.{route}]\nhttp.url = '$RECEIVER/added'\n");
        self.config += "backoff = { min = '10ms', max = '100ms' }\n";
        self.pipeline.configure(&self.config);
        for (process, before) in self.processes().zip(before) {
            process.signal(Signal::HUP);
            process.logged_times("config reloaded", before + 1).await;
        }
        eventually(&format!("both executors to offer {route}"), || async {
            let status = self.pipeline.json(&["status"]).await;
            let routes = status["routes"].as_array().unwrap();
            routes.iter().any(|it| it["route"] == route && it["executors"] == 2)
        })
        .await;
        self.pipeline.publish(route, route, route, "").await;
        self.pipeline.outcome(route).await;
    }
}

#[tokio::test]
async fn a_running_pipeline_is_upgraded_one_process_at_a_time() {
    let Some(released) = released() else { return };
    let broker = Broker::start().await;
    let pipeline = &Pipeline::new(&broker.url(), CONFIG).await;
    let subjects = vec!["orders.>".into()];
    let orders = stream::Config { name: "ORDERS".into(), subjects, ..Default::default() };
    pipeline.jetstream().await.create_stream(orders).await.unwrap();
    // Failing attempts would crowd all else out of the logs that a failed test shows.
    pipeline.set_env("KEYLANE_LOG", "info,keylane_executor::action=error");
    let ports = &[Port::reserve(), Port::reserve()];
    let mut site = Site { pipeline, ports, started: Vec::new(), config: CONFIG.into() };
    for service in [[ACTIVE, STANDBY], EXECUTORS, INGESTS].concat() {
        site.start(service, &released.join("keylane")).await;
    }
    let load = Load::new(pipeline, ports);

    let upgrade = async {
        // These wait from the first step to the last.
        pipeline.run(&["pause", "parked"]).await.expect(0);
        for id in ["parked-2", "parked-3"] {
            pipeline.publish("job", "parked", id, body(id)).await;
        }
        load.flows().await;
        for executor in EXECUTORS {
            site.upgrade(executor).await;
            load.flows().await;
        }

        // The old coordinator dispatches this, and a new one gets its result.
        let gate = pipeline.receiver().hold(|call| call.id == "across-0");
        pipeline.publish("job", "across", "across-0", body("across-0")).await;
        pipeline.receiver().call("across-0").await;
        site.upgrade(STANDBY).await;
        site.reload("added-under-the-old-leader").await;
        load.flows().await;
        assert!(site.process(ACTIVE).is_active());
        site.upgrade(ACTIVE).await;
        gate.open();
        site.reload("added-under-the-new-leader").await;
        load.flows().await;
        shows_versions(pipeline).await;

        for ingest in INGESTS {
            site.upgrade(ingest).await;
            load.flows().await;
        }
        pipeline.run(&["resume", "parked"]).await.expect(0);
        load.stop();
    };
    tokio::join!(Box::pin(load.run()), Box::pin(upgrade));

    check_history(pipeline).await;
    let status = pipeline.json(&["status"]).await;
    assert_eq!(status["incidents"], serde_json::json!([]));
    for process in site.processes() {
        assert!(process.is_running());
        process.stop().await;
    }
    for (_, process) in &site.started {
        let mut errors = process.logs("");
        errors.retain(|log| log.field("level") == "ERROR");
        assert!(errors.is_empty(), "{errors:#?}");
    }
}

/// Only the ingests are still of the release.
async fn shows_versions(pipeline: &Pipeline) {
    let ours = env!("CARGO_PKG_VERSION");
    eventually("each service to show its version", || async {
        let status = pipeline.json(&["status"]).await;
        let services = status["services"].as_array().unwrap();
        let is_right = |it: &serde_json::Value| {
            let version = if it["service"] == "ingest" { "0.1.0" } else { ours };
            it["version"] == version && it["config_differs"] == false
        };
        services.len() == 6 && services.iter().all(is_right)
    })
    .await;
    pipeline.run(&["status"]).await.expect(0).says("0.1.0: ingest").says(ours);
}

async fn check_history(pipeline: &Pipeline) {
    let done_on = |route: &'static str| {
        move |outcome: &keylane_tests::Outcome| *outcome.route == *route && outcome.reason.is_none()
    };
    pipeline.history().await;
    let jobs = pipeline.wait_for_outcomes(0, done_on("job")).await;
    pipeline.wait_for_outcomes(jobs.len(), done_on("after")).await;
    pipeline.check_all_done().await;

    let mut followed = Vec::new();
    for call in pipeline.receiver().calls_where(|call| call.succeeded) {
        match &*call.route {
            "job" | "orders" => assert!(call.body == body(&call.id), "the body of {}", call.id),
            "after" => followed.push(call.json()["id"].as_str().unwrap().to_owned()),
            _ => {}
        }
    }
    assert_eq!(followed.len(), jobs.len(), "each job has one follow-up");
    assert_eq!(BTreeSet::from_iter(followed), jobs.iter().map(|it| it.id.to_string()).collect());
}

//! Reloads, logs, flags and the admin port.

use std::{fs, os::unix::fs::symlink, process::Command};

use keylane_tests::{Answer, Broker, Pipeline, Port, RECORDED, Signal, eventually, skip};

fn routes(count: usize) -> String {
    (0..count).map(|index| format!("[routes.r{index}]\nexec = ['true']\n")).collect()
}

/// An ingest reloads like every service, and needs no broker to start.
async fn brokerless(config: &str) -> (Broker, Pipeline) {
    let broker = Broker::down();
    let pipeline = Pipeline::new(&broker.url(), config).await;
    (broker, pipeline)
}

#[tokio::test]
async fn the_config_reloads_however_the_file_is_replaced() {
    let (_broker, pipeline) = brokerless(&routes(1)).await;
    let ingest = pipeline.ingest().await;
    let file = pipeline.path("keylane.toml");
    let relink = |target: &str, link: &str| {
        symlink(target, pipeline.path("new-link")).unwrap();
        fs::rename(pipeline.path("new-link"), pipeline.path(link)).unwrap();
    };
    let ways: [&dyn Fn(&str); 5] = [
        &|text| fs::write(&file, text).unwrap(),
        &|text| pipeline.configure(text),
        &|text| {
            fs::rename(&file, pipeline.path("keylane.toml~")).unwrap();
            fs::write(&file, text).unwrap();
        },
        // A Kubernetes volume, and then its update, which swaps only the folder's link.
        &|text| {
            pipeline.write("..1/keylane.toml", text);
            relink("..1", "..data");
            relink("..data/keylane.toml", "keylane.toml");
        },
        &|text| {
            pipeline.write("..2/keylane.toml", text);
            relink("..2", "..data");
            fs::remove_dir_all(pipeline.path("..1")).unwrap();
        },
    ];
    for (reloads, replace) in (1..).zip(ways) {
        replace(&routes(reloads + 1));
        let reload = ingest.logged_times("config reloaded", reloads).await;
        assert_eq!(reload.field("routes"), (reloads + 1).to_string());
    }
    ingest.signal(Signal::HUP);
    ingest.logged_times("config reloaded", 6).await;
}

#[tokio::test]
async fn a_service_follows_the_link_to_the_folder_that_it_was_started_in() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), "").await;
    let release = |name: &str| {
        let config = format!("[routes.job]\nshell = 'cat file && echo {name}'");
        pipeline.write(&format!("{name}/keylane.toml"), config);
        pipeline.write(&format!("{name}/file"), name);
        symlink(name, pipeline.path("new-link")).unwrap();
        fs::rename(pipeline.path("new-link"), pipeline.path("current")).unwrap();
    };
    release("one");
    let [coordinator, executor] = ["coordinator", "executor"].map(|service| {
        let (mut command, current) = (pipeline.command(&[service]), pipeline.path("current"));
        pipeline.launch(command.current_dir(&current).env("PWD", &current))
    });
    coordinator.logged("active").await;
    executor.slot().await;

    release("two");
    fs::remove_dir_all(pipeline.path("one")).unwrap();

    executor.logged("config reloaded").await;
    pipeline.publish("job", "web", "after", "").await;
    assert_eq!(pipeline.outcome("after").await.output.as_deref(), Some("twotwo\n"));
}

#[tokio::test]
async fn a_bad_file_is_reported_once_and_the_old_config_stays() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let (coordinator, executor) = tokio::join!(pipeline.coordinator(), pipeline.executor("first"));
    let refused = "config refused; the old one stays in force";
    let bad = [
        ("", "no routes"),
        ("lease = '20s'", "no routes"),
        ("[routes.job]\nhttp = { u", "keylane.toml:2"),
    ];
    for (times, (text, why)) in (1..).zip(bad) {
        pipeline.configure(text);
        for service in [&coordinator, &executor] {
            assert!(service.logged_times(refused, times).await.field("mistakes").contains(why));
        }
    }
    assert_eq!(executor.metric("keylane_config_refused", &[]).await, Some(1.0));
    pipeline.publish("job", "web", "still", "{}").await;
    pipeline.check_all_done().await;

    pipeline.configure(RECORDED);
    executor.logged("config reloaded").await;
    assert_eq!(executor.logs(refused).len(), bad.len());
    assert_eq!(executor.metric("keylane_config_refused", &[]).await, Some(0.0));
}

#[tokio::test]
async fn a_key_that_needs_a_restart_says_so_and_keeps_its_value() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let services = pipeline.start_all().await;
    pipeline.configure(&format!("name = 'other'\nlease = '9s'\n{RECORDED}key = 'changed'"));
    for service in [&services.ingest, &services.coordinator, &services.executor] {
        assert_eq!(service.mentioned("only with a restart").await.field("keys"), "name");
    }
    eventually("the route's new key", || async {
        let id = keylane_service::random::new_id();
        pipeline.post("job", "web", &id, "{}").await;
        &*pipeline.outcome(&id).await.key == "changed"
    })
    .await;
}

#[tokio::test]
async fn no_log_holds_a_senders_control_characters() {
    let hostile = "a\u{1b}[2J\u{9b}\u{7f}\r\nforged";
    for format in ["text", "json"] {
        let broker = Broker::start().await;
        let pipeline = Pipeline::new(&broker.url(), &format!("{RECORDED}attempts = 1")).await;
        pipeline.receiver().answer(move |_| Answer::status(500).body(hostile));
        pipeline.set_env("KEYLANE_LOG", "debug");
        let services =
            ["coordinator", "executor"].map(|name| pipeline.spawn(&[name, "--log-format", format]));
        pipeline.run(&["send", "job", hostile, "--id", hostile, "--wait"]).await.expect(1);
        let logs = eventually("the key in a log", || async {
            let logs = services.iter().map(|service| service.stderr()).collect::<String>();
            logs.contains("forged").then_some(logs)
        })
        .await;
        assert!(!logs.contains(|c: char| c.is_control() && c != '\n'), "{logs:?}");
        assert!(!logs.contains("\nforged"), "{logs}");
    }
}

#[tokio::test]
async fn flags_have_variables_and_wrong_values_exit_2() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    pipeline.set_env("KEYLANE_SLOT", "7");
    pipeline.set_env("KEYLANE_EXECUTOR_SLOT", "3");
    assert_eq!(pipeline.executor("first").await.slot().await, 3);

    pipeline.run(&["executor", "--concurrency", "0"]).await.expect(2);
    let output =
        pipeline.run(&["executor", "--nats", "http://me:hunter2@127.0.0.1"]).await.expect(2);
    assert!(!output.says("not a NATS URL").stderr.contains("hunter2"));
}

#[tokio::test]
async fn an_admin_address_that_is_taken_fails_the_start() {
    let (_broker, pipeline) = brokerless(RECORDED).await;
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = taken.local_addr().unwrap().to_string();
    pipeline.run(&["coordinator", "--admin", &addr]).await.expect(1).says("another --admin");
}

#[tokio::test]
async fn a_service_without_its_broker_is_alive_but_not_ready() {
    let nowhere = Port::reserve();
    let pipeline = Pipeline::new(&format!("nats://{}", nowhere.addr()), RECORDED).await;
    let executor = pipeline.spawn(&["executor"]);
    executor.mentioned("waiting for the broker").await;
    assert_eq!(executor.admin("/healthz").await.0, 200);
    assert_eq!(executor.admin("/readyz").await.0, 503);
    executor.stop().await;
}

#[tokio::test]
async fn every_services_metrics_pass_promtool() {
    if Command::new("promtool").arg("--version").output().is_err() {
        return skip("no promtool");
    }
    let pipeline = Pipeline::without_broker(RECORDED).await;
    let dev = pipeline.dev().await;
    pipeline.post("job", "web", "one", "{}").await;
    pipeline.outcome("one").await;
    let (_, page) = dev.admin("/metrics").await;
    assert!(page.contains("_seconds_bucket{"), "{page}");
    let page = fs::File::open(pipeline.write("metrics", page)).unwrap();
    let mut promtool = Command::new("promtool");
    pipeline.launch(promtool.args(["check", "metrics"]).stdin(page)).exited().await.expect(0);
}

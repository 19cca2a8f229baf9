//! `keylane dev`, and the broker that it starts.

use std::net::{TcpListener, TcpStream};

use keylane_tests::{Broker, OutcomeKind, Pipeline, RECORDED, Signal, eventually, nats_server};
use rustix::process::{Pid, kill_process};

#[tokio::test]
async fn ctrl_c_drains_the_services_before_the_broker_goes() {
    let pipeline = Pipeline::without_broker(RECORDED).await;
    let gate = pipeline.receiver().hold(|_| true);
    let dev = pipeline.dev().await;
    let broker = dev.addr("broker").await.to_string();
    assert!(pipeline.read("dev/nats-server.conf").contains("sync_interval: always"));
    pipeline.post("job", "web", "running", "{}").await;
    pipeline.receiver().call("running").await;

    dev.signal_group(Signal::INT);
    dev.mentioned("draining").await;
    assert_eq!(dev.admin("/readyz").await.0, 503);
    gate.open();
    dev.exited().await.expect(0);
    assert!(TcpStream::connect(&broker).is_err());
    assert!(pipeline.read("dev/nats-server.conf").contains("max_file_store: "));

    // As if the disk had once had far more free space.
    let room = format!("max_file_store: {} ", 1u64 << 50);
    pipeline.write("dev/nats-server.conf", format!("jetstream {{ {room}}}"));
    let again = pipeline.spawn(&["dev", "--data", "dev", "--broker", &broker]);
    again.logged("active").await;
    assert!(pipeline.read("dev/nats-server.conf").contains(&room));
    assert_eq!(pipeline.outcome("running").await.outcome, OutcomeKind::Done);
    assert_eq!(pipeline.receiver().ids(), ["running"]);
}

#[tokio::test]
async fn a_second_signal_stops_what_runs() {
    let pipeline = Pipeline::without_broker(RECORDED).await;
    let _gate = pipeline.receiver().hold(|_| true);
    let dev = pipeline.dev().await;
    pipeline.post("job", "web", "endless", "{}").await;
    pipeline.receiver().call("endless").await;
    dev.signal(Signal::TERM);
    dev.mentioned("draining").await;
    dev.signal(Signal::TERM);
    assert!(dev.exited().await.code.is_some());
}

#[tokio::test]
async fn the_broker_dies_with_a_killed_dev() {
    let pipeline = Pipeline::without_broker(RECORDED).await;
    let dev = pipeline.dev().await;
    let broker = dev.addr("broker").await;
    dev.signal(Signal::KILL);
    eventually("the broker to go", || async { TcpStream::connect(broker).is_err() }).await;
}

#[tokio::test]
async fn dev_fails_when_its_broker_dies() {
    let pipeline = Pipeline::without_broker(RECORDED).await;
    let script = format!("#!/bin/sh\necho $$ >pid\nexec {:?} \"$@\"\n", nats_server());
    pipeline.set_env("KEYLANE_NATS_SERVER", pipeline.write("server", script));
    let dev = pipeline.dev().await;
    let server = Pid::from_raw(pipeline.read("pid").trim().parse().unwrap()).unwrap();
    kill_process(server, Signal::KILL).unwrap();
    dev.exited().await.expect(1).says("nats-server has exited");
}

#[tokio::test]
async fn an_action_reaches_the_broker_that_dev_started() {
    let config = format!(
        "nats.replicas = 3\n{RECORDED}\n[routes.first]\nshell = 'keylane send job --id second'"
    );
    let pipeline = Pipeline::without_broker(&config).await;
    pipeline.dev().await;
    pipeline.post("first", "web", "first", "passed on").await;
    assert_eq!(pipeline.receiver().call("second").await.text(), "passed on");
}

#[tokio::test]
async fn a_broker_that_is_named_is_used() {
    let broker = Broker::start().await;
    let config = format!("nats.url = '{}'\n{RECORDED}", broker.url());
    let pipeline = Pipeline::without_broker(&config).await;
    let mut command = pipeline.command(&["help"]);
    // Not the harness's `dev`, which would ask for a broker of its own.
    let mut dev = std::process::Command::new(command.get_program());
    dev.args(["dev", "--listen", "0", "--admin", "0"]).current_dir(pipeline.dir());
    for (name, value) in command.env("KEYLANE_NATS_SERVER", "none").get_envs() {
        match value {
            Some(value) => dev.env(name, value),
            None => dev.env_remove(name),
        };
    }
    pipeline.launch(&mut dev);
    pipeline.run(&["send", "job", "--wait"]).await.expect(0).says("done");
    assert_eq!(pipeline.read(".keylane/.gitignore"), "*\n");
}

#[tokio::test]
async fn a_missing_or_old_server_says_how_to_get_one() {
    let pipeline = Pipeline::without_broker(RECORDED).await;
    pipeline.set_env("KEYLANE_NATS_SERVER", pipeline.path("server"));
    pipeline.run(&["dev"]).await.expect(1).says("was not found").says("brew install nats-server");
    pipeline.write("server", "#!/bin/sh\necho 'nats-server: v2.9.10'\n");
    pipeline.run(&["dev"]).await.expect(1).says("2.9.10, which is too old").says("2.10.27");
}

#[tokio::test]
async fn a_taken_port_or_folder_is_named() {
    let pipeline = Pipeline::without_broker(RECORDED).await;
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = taken.local_addr().unwrap().to_string();
    pipeline.run(&["dev", "--broker", &addr]).await.expect(1).says("is taken").says("--nats");
    pipeline.run(&["dev", "--listen", &addr]).await.expect(1).says(&addr);

    pipeline.spawn(&["dev"]).addr("broker").await;
    pipeline.run(&["dev"]).await.expect(1).says("another `keylane dev`");
}

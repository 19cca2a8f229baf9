//! examples/ledger, against a real PostgreSQL.

use std::{
    collections::HashMap,
    fs::Permissions,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use async_nats::jetstream::stream;
use keylane_tests::{
    Broker, Output, Pipeline, Process, Signal, eventually, python, repository, skip,
};
use rustix::process::{Pid, geteuid, kill_process};
use serde_json::json;
use tempfile::TempDir;

/// While `gate` has a row, each commit waits. A worker that is killed there has booked its order, and
/// never answers.
const GATE: &str = "
    create table gate ();
    create function wait() returns trigger language plpgsql as $$ begin
        while exists (table gate) loop perform pg_sleep(0.01); end loop;
        return null;
    end $$;
    create constraint trigger wait after insert on entries initially deferred
        for each row execute function wait();
";
const ACCOUNTS: i64 = 4;
const ORDERS_A_ROUND: i64 = 40;

/// A server that listens only on a socket in its own folder.
struct Postgres {
    programs: PathBuf,
    folder: TempDir,
}

impl Postgres {
    async fn create() -> Option<Self> {
        let debian = Path::new("/usr/lib/postgresql").read_dir().into_iter().flatten().flatten();
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut folders =
            debian.map(|it| it.path().join("bin")).chain(std::env::split_paths(&path));
        let Some(programs) = folders.find(|folder| folder.join("initdb").exists()) else {
            skip("PostgreSQL is missing; apt-get install postgresql");
            return None;
        };
        let postgres = Self { programs, folder: TempDir::new().unwrap() };
        std::fs::set_permissions(&postgres.folder, Permissions::from_mode(0o777)).unwrap();
        let args = ["--no-sync", "--auth=trust", "--username=ledger", "--no-locale", "-EUTF8"];
        postgres.spawn("initdb", &args).exited().await.expect(0);
        Some(postgres)
    }

    fn spawn(&self, program: &str, args: &[&str]) -> Process {
        let mut command = Command::new(self.programs.join(program));
        command.args(args).current_dir(&self.folder).env_clear().env("PGDATA", "data");
        if geteuid().is_root() {
            // It refuses to run as root. This is `nobody`.
            command.uid(65534).gid(65534);
        }
        Process::spawn(program, &mut command)
    }

    async fn start(&self) -> Process {
        let folder = self.folder.path().to_str().unwrap();
        let server = self.spawn("postgres", &["-F", "-h", "", "-p", "5432", "-k", folder]);
        eventually("PostgreSQL", || async { self.try_sql("").await.code == Some(0) }).await;
        server
    }

    fn url(&self) -> String {
        format!("postgresql://ledger@:5432/postgres?host={}", self.folder.path().display())
    }

    async fn try_sql(&self, sql: &str) -> Output {
        self.spawn("psql", &["-XAt", "-c", sql, &self.url()]).exited().await
    }

    async fn sql(&self, sql: &str) -> String {
        self.try_sql(sql).await.expect(0).stdout.trim().into()
    }
}

fn children(parent: u32) -> Vec<u32> {
    let listed = Command::new("pgrep").args(["-P", &parent.to_string()]).output().unwrap().stdout;
    String::from_utf8_lossy(&listed).lines().map(|pid| pid.parse().unwrap()).collect()
}

fn kill_workers_of(executor: &Process) {
    for worker in children(executor.pid()).into_iter().flat_map(children) {
        let _ = kill_process(Pid::from_raw(worker as i32).unwrap(), Signal::KILL);
    }
}

#[tokio::test]
async fn every_order_is_booked_once_and_in_order_while_workers_and_executors_are_killed() {
    let Some(python) = python("psycopg") else { return };
    let Some(postgres) = Postgres::create().await else { return };
    let file = |name| std::fs::read_to_string(repository().join("examples/ledger").join(name));
    let config = file("keylane.toml").unwrap().replace("python3", &python);
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), &format!("lease = '4s'\n{config}")).await;
    pipeline.write("ledger.py", file("ledger.py").unwrap());
    pipeline.set_env("DATABASE_URL", postgres.url());
    let jetstream = broker.jetstream().await;
    let subjects = vec!["orders.>".into()];
    let orders = stream::Config { name: "ORDERS".into(), subjects, ..Default::default() };
    jetstream.create_stream(orders).await.unwrap();
    let publish_round = async |round: i64| {
        for order in round * ORDERS_A_ROUND..(round + 1) * ORDERS_A_ROUND {
            let account = format!("a{}", order % ACCOUNTS);
            let body = json!({ "order": order, "account": account, "cents": order }).to_string();
            jetstream.publish("orders.paid", body.into()).await.unwrap().await.unwrap();
        }
    };
    let ended =
        |rounds: i64| pipeline.wait_for_outcomes((rounds * ORDERS_A_ROUND) as usize, |_| true);

    publish_round(0).await;
    let mut executor = pipeline.start_all().await.executor;
    eventually("the orders to wait for the database", || async {
        pipeline
            .run(&["why", "a0"])
            .await
            .stdout
            .contains("the worker of route orders cannot start")
    })
    .await;
    let server = postgres.start().await;
    postgres.sql(&format!("{}{GATE}", file("schema.sql").unwrap())).await;
    ended(1).await;

    for round in 1..=3 {
        postgres.sql("insert into gate default values").await;
        publish_round(round).await;
        let committing = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
        eventually("commits", || async { postgres.sql(committing).await == ACCOUNTS.to_string() })
            .await;
        if round == 2 {
            executor.kill().await;
            executor = pipeline.executor("second").await;
        } else {
            kill_workers_of(&executor);
        }
        postgres.sql("delete from gate").await;
        ended(round + 1).await;
    }

    let outcomes = ended(4).await;
    let entries = postgres.sql("select id, balance, fence from entries order by id::int").await;
    let (mut balances, mut booked_earlier) = (HashMap::new(), 0);
    for (order, entry) in (0..).zip(entries.lines()) {
        let balance = balances.entry(order % ACCOUNTS).or_insert(0);
        *balance += order;
        let (booking, fence) = entry.rsplit_once('|').unwrap();
        assert_eq!(booking, format!("{order}|{balance}"));
        let outcome = outcomes.iter().find(|outcome| *outcome.id == order.to_string()).unwrap();
        assert_eq!(outcome.reason, None, "{outcome:?}");
        booked_earlier += i64::from(outcome.fence.unwrap().to_string() != fence);
    }
    assert_eq!(entries.lines().count(), outcomes.len());
    assert!(booked_earlier >= 3 * ACCOUNTS, "only {booked_earlier} orders ran again");
    let total = balances.values().sum::<i64>().to_string();
    assert_eq!(postgres.sql("select sum(balance) from accounts").await, total);

    // A worker that the test gives an attempt from the past changes nothing.
    let late = json!({ "task": 1, "id": "late", "key": "a0", "fence": 1, "body": { "cents": 5 } });
    pipeline.write("late.json", format!("{late}\n"));
    let mut worker = Command::new("sh");
    worker.args(["-c", r#""$0" ledger.py 3<late.json 4>&1"#, &python]).current_dir(pipeline.dir());
    let answer = pipeline.launch(worker.env("DATABASE_URL", postgres.url())).exited().await;
    answer.expect(0).says("a later attempt has this account");
    assert_eq!(postgres.sql("select sum(balance) from accounts").await, total);

    executor.stop().await;
    server.stop().await;
}

//! Included files reload as one whole, in every service.

use std::{fs, os::unix::fs::symlink};

use keylane_tests::{Broker, Pipeline, Reason, Services, eventually};

const REFUSED: &str = "config refused; the old one stays in force";

/// Waits until every service has the files as they are now.
async fn applied(pipeline: &Pipeline) {
    let rules = keylane_config::Config::load(&pipeline.path("keylane.toml")).unwrap().rules;
    eventually("one config in every service", || async {
        let status = pipeline.json(&["status"]).await;
        let services = status["services"].as_array().unwrap();
        status["config"] == rules.fingerprint()
            && services.len() == 3
            && services.iter().all(|service| service["config_differs"] == false)
    })
    .await;
}

async fn output(pipeline: &Pipeline, source: &str, id: &str) -> String {
    pipeline.post(source, id, id, "").await;
    pipeline.outcome(id).await.result.unwrap_or_default().trim().into()
}

#[tokio::test]
async fn a_file_that_is_added_changed_or_removed_reloads_every_service() {
    let broker = Broker::start().await;
    let main = "include = ['teams/*/*.toml']\n[defaults]\nresult = true";
    let pipeline = Pipeline::new(&broker.url(), main).await;
    pipeline.write("teams/a/run.sh", "#!/bin/sh\nbasename \"$PWD\"");
    pipeline.write("teams/a/routes.toml", "routes.a.exec = ['./run.sh']");
    let Services { ingest, coordinator, executor } = pipeline.start_all().await;
    assert_eq!(output(&pipeline, "a", "1").await, "a");

    pipeline.write("teams/b/token", "b-token");
    let guarded = "routes.b.shell = 'echo b'\nsources.b.token.file = 'token'";
    pipeline.write("teams/b/routes.toml", guarded);
    applied(&pipeline).await;
    eventually("the source's token", || async {
        pipeline.request("/in/b").send().await.unwrap().status() == 401
    })
    .await;
    let sent = pipeline.request("/in/b?token=b-token").header("Idempotency-Key", "2").send();
    assert_eq!(sent.await.unwrap().status(), 202);
    assert_eq!(pipeline.outcome("2").await.result.as_deref(), Some("b\n"));

    // While one file is wrong, the change in another waits.
    pipeline.write("teams/b/routes.toml", "\nroutes.a.shell = 'echo b'");
    pipeline.write("teams/a/routes.toml", "routes.a = { shell = 'echo new', attempts = 2 }");
    for service in [&ingest, &coordinator, &executor] {
        let mistakes = service.logged(REFUSED).await.field("mistakes");
        assert!(mistakes.contains("b/routes.toml:2:") && mistakes.contains("a/routes.toml:1"));
    }
    pipeline.write("teams/b/routes.toml", "");
    executor.mentioned("b/routes.toml: it is empty").await;
    assert_eq!(output(&pipeline, "a", "3").await, "a");

    fs::remove_file(pipeline.path("teams/b/routes.toml")).unwrap();
    applied(&pipeline).await;
    executor.logged_times("config reloaded", 2).await;
    assert_eq!(output(&pipeline, "a", "4").await, "new");
    pipeline.publish("b", "5", "5", "").await;
    assert_eq!(pipeline.outcome("5").await.reason, Some(Reason::Unrouted));

    fs::rename(pipeline.path("teams"), pipeline.path("moved")).unwrap();
    coordinator.mentioned("cannot list").await;
    assert_eq!(coordinator.metric("keylane_config_refused", &[]).await, Some(1.0));
}

#[tokio::test]
async fn files_follow_a_kubernetes_volume() {
    let broker = Broker::start().await;
    let pipeline =
        Pipeline::new(&broker.url(), "include = 'teams/**'\ndefaults.result = true").await;
    let path = |name: &str| pipeline.path(&format!("teams/{name}"));
    let publish = |version: &str, names: &[&str]| {
        for name in names {
            let route = format!(
                "routes.{name} = {{ exec = ['echo', '{version}'], id = '{{{{ id }}}}{version}' }}"
            );
            pipeline.write(&format!("teams/..{version}/{name}.toml"), route);
        }
        symlink(format!("..{version}"), path("..data_tmp")).unwrap();
        fs::rename(path("..data_tmp"), path("..data")).unwrap();
        let added = format!("{}.toml", names[0]);
        symlink(format!("..data/{added}"), path(&added)).unwrap();
    };
    publish("v1", &["a"]);
    pipeline.start_all().await;

    publish("v2", &["b", "a"]);
    fs::remove_dir_all(path("..v1")).unwrap();

    applied(&pipeline).await;
    for route in ["b", "a"] {
        pipeline.post(route, route, route, "").await;
        assert_eq!(pipeline.outcome(&format!("{route}v2")).await.result.as_deref(), Some("v2\n"));
    }
}

#[tokio::test]
async fn a_file_that_vanishes_opens_no_source() {
    let broker = Broker::start().await;
    let main = "include = 'teams/*.toml'\nroutes.other.shell = 'true'";
    let pipeline = Pipeline::new(&broker.url(), main).await;
    pipeline.write("teams/source.toml", "sources.hook.token = 'sesame'");
    pipeline.write("teams/route.toml", "routes.hook.shell = 'true'");
    let Services { ingest, coordinator, .. } = pipeline.start_all().await;
    let status = async |path| pipeline.request(path).send().await.unwrap().status().as_u16();

    fs::remove_file(pipeline.path("teams/source.toml")).unwrap();
    for service in [&ingest, &coordinator] {
        assert!(service.logged(REFUSED).await.field("mistakes").contains("[sources.hook]"));
    }
    assert_eq!(status("/in/hook").await, 401);

    fs::remove_file(pipeline.path("teams/route.toml")).unwrap();
    applied(&pipeline).await;
    assert_eq!((status("/in/hook").await, status("/in/hook?token=sesame").await), (401, 202));

    // The route returns before its source does.
    pipeline.write("teams/route.toml", "routes.hook.shell = 'true'");
    eventually("the second refusal", || async {
        ingest.metric("keylane_config_refused", &[]).await == Some(1.0)
    })
    .await;
    assert_eq!(status("/in/hook").await, 401);

    pipeline.write("teams/source.toml", "[sources.hook]");
    eventually("the open source", || async { status("/in/hook").await == 202 }).await;
}

#[tokio::test]
async fn an_operator_reaches_the_pipeline_while_a_teams_file_is_wrong() {
    let broker = Broker::start().await;
    let main =
        "name = 'shop'\ninclude = 'team.toml'\nroutes.a = { shell = 'true', limits = ['l'] }";
    let pipeline = Pipeline::new(&broker.url(), main).await;
    pipeline.write("team.toml", "limits.l.concurrency = 1");
    pipeline.start_all().await;

    for wrong in [&b"limits.l = {"[..], b"routes.b.shel = 'x'", b"\xff"] {
        pipeline.write("team.toml", wrong);
        pipeline.run(&["status"]).await.expect(0).says("shop").says("`keylane check`");
    }
    pipeline.run(&["send", "a", "k", "--body", "x", "--wait"]).await.expect(0);
    pipeline.run(&["pause", "k"]).await.expect(0);
    pipeline.run(&["destroy", "--yes"]).await.expect(2).says("team.toml");

    // Without its name, the command would act on another pipeline.
    pipeline.configure(&main.replacen("name", "nmae", 1));
    pipeline.write("team.toml", "limits.l.concurrency = 1");
    pipeline.run(&["resume", "k"]).await.expect(2).says("nmae");
}

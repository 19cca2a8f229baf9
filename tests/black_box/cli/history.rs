//! `history`.

use keylane_tests::{Answer, Broker, Pipeline, RECORDED, eventually};

async fn ids(pipeline: &Pipeline, flags: &str) -> Vec<String> {
    let args = Vec::from_iter(std::iter::once("history").chain(flags.split(' ')));
    let rows = pipeline.json(&args).await;
    rows.as_array().unwrap().iter().map(|row| row["id"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn a_key_s_history_is_whole_across_segments_and_a_takeover() {
    let broker = Broker::start().await;
    let rules = "tenant = \"{{ key.split('/')[0] }}\"\nwhen = \"not key.startswith('noise')\"";
    let pipeline = Pipeline::new(&broker.url(), &format!("{RECORDED}{rules}")).await;
    let (first, _) = tokio::join!(pipeline.coordinator(), pipeline.executor("first"));
    // Little room for snapshots makes segments of a few hundred entries.
    pipeline.set_cap("SNAPSHOTS", 8 << 20).await;
    let cap = || async { pipeline.json(&["status"]).await["ids"]["cap"].as_u64() < Some(100_000) };
    eventually("the smaller cap", cap).await;
    pipeline
        .receiver()
        .answer(|call| if call.id == "web-7" { Answer::status(400) } else { Answer::ok() });

    // More messages than a segment keeps places of one id.
    for n in 0..150 {
        let noise = (0..20).map(|at| (format!("noise/{n}/{at}"), format!("noise-{n}-{at}")));
        let id = format!("web-{n}");
        pipeline.publish_all("job", noise.chain([("acme/\"web\"".into(), id.clone())]), "{}").await;
        pipeline.outcome(&id).await;
    }
    let sealed = || async { pipeline.stream_state("SNAPSHOTS").await.messages > 6 };
    eventually("segments", sealed).await;
    first.stop().await;
    pipeline.coordinator().await.logged("active").await;

    let web = Vec::from_iter((0..150).rev().map(|n| format!("web-{n}")));
    for flags in ["--key acme/\"web\"", "--tenant acme", "--prefix acme/ --route job"] {
        assert_eq!(ids(&pipeline, flags).await, web, "{flags}");
    }
    assert_eq!(ids(&pipeline, "--key noise/3/4").await, ["noise-3-4"]);
    assert_eq!(ids(&pipeline, "--outcome dead").await, ["web-7"]);
    assert_eq!(ids(&pipeline, "--all").await.len(), 150 * 21);
    let [since, until] = [pipeline.outcome("web-20").await, pipeline.outcome("web-22").await];
    let span = format!("--key acme/\"web\" --since {} --until {}", since.finished, until.finished);
    assert_eq!(ids(&pipeline, &span).await, ["web-22", "web-21", "web-20"]);
    pipeline
        .run(&["history", "--tenant", "acme"])
        .await
        .expect(0)
        .says("web-100")
        .says("More follow");
    pipeline.run(&["history", "--key", "acme"]).await.expect(0).says("No outcome");
}

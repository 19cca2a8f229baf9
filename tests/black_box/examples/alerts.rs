//! examples/alerts, against a real Alertmanager.

use std::process::Command;

use keylane_model::Time;
use keylane_service::clock::wall_clock;
use keylane_tests::{Port, Reason, eventually, http, skip};
use serde_json::json;

use super::{example, lines, redirect, sender};

#[tokio::test]
async fn each_alert_opens_and_closes_one_ticket_and_a_relapse_opens_another() {
    let alertmanager = match sender("alertmanager") {
        Ok(path) => path,
        Err(why) => return skip(&why),
    };
    let (pipeline, port) = (example("alerts", &[]).await, Port::reserve());
    pipeline.launch(Command::new(alertmanager).args([
        format!("--config.file={}", redirect(&pipeline, "alertmanager.yml").display()),
        format!("--storage.path={}", pipeline.path("data").display()),
        format!("--web.listen-address={}", port.addr()),
        "--cluster.listen-address=".into(),
    ]));
    let url = format!("http://{}/api/v2/alerts", port.addr());
    let start = wall_clock();
    let alert = async |instance: &str, ends: Option<Time>| {
        let labels = json!({"alertname": "DiskFull", "instance": instance});
        let mut alert = json!({"labels": labels, "startsAt": start});
        if let Some(ends) = ends {
            alert["endsAt"] = json!(ends);
        }
        eventually("Alertmanager", || async {
            let request = http().post(&url).header("Content-Type", "application/json");
            request.body(json!([alert]).to_string()).send().await?.error_for_status()
        })
        .await;
    };

    alert("db-1", None).await;
    pipeline.wait_for_outcomes(1, |outcome| outcome.reason == Some(Reason::Unchanged)).await;
    alert("db-2", None).await;
    lines(&pipeline, "tickets.log", 2).await;
    alert("db-1", Some(wall_clock())).await;
    lines(&pipeline, "tickets.log", 3).await;
    alert("db-1", None).await;

    let tickets = [("opened", 1), ("opened", 2), ("closed", 1), ("opened", 1)];
    let tickets = tickets.map(|(verb, host)| format!("{verb} DiskFull on db-{host}"));
    assert_eq!(lines(&pipeline, "tickets.log", 4).await, tickets);
}

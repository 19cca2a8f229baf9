//! Tenants, priority and `backlog`.

use futures_util::StreamExt;
use keylane_tests::{Pipeline, Reason, eventually, in_time};
use serde_json::json;

use super::{Rig, apart, route};

const TENANTS: &str = "tenant = '{{ body.tenant }}'\nweight = 'body.weight | default(1)'\n";

#[tokio::test]
async fn a_small_tenant_takes_the_next_room_beside_a_flood() {
    let rig = Rig::start(&[route("job", TENANTS)]).await;
    let gate = rig.receiver().hold(|_| true);
    rig.publish_all("job", apart("big", 500), r#"{"tenant": "big", "weight": 9}"#).await;
    rig.receiver().wait_for(32, |_| true).await;
    rig.publish("job", "small", "small", r#"{"tenant": "small"}"#).await;

    let tenants = eventually("both tenants", || async {
        Some(rig.json(&["tenants"]).await).filter(|tenants| tenants[1].is_object())
    })
    .await;
    let running = tenants[0]["running"].as_u64().unwrap();
    let expected = json!([
        { "tenant": "big", "weight": 9, "running": running, "waiting": 500 - running },
        { "tenant": "small", "weight": 1, "running": 0, "waiting": 1 },
    ]);
    assert_eq!(tenants, expected);
    assert_eq!(rig.json(&["tenants", "--limit", "1"]).await, json!([expected[0]]));
    // An event is in the state at once, but gets its turn only after the commit in flight.
    eventually("the small tenant's turn", || async {
        let why = rig.json(&["why", "big499"]).await["events"][0]["obstacle"].to_string();
        if why.contains("small") { Ok(()) } else { Err(why) }
    })
    .await;
    rig.run(&["why", "big499"]).await.expect(0).says("tenant big").says(r#""small" is next"#);
    gate.open();

    let history = rig.check_all_done().await;
    let small = rig.receiver().call("small").await;
    let before = history.runs.iter().filter(|run| run.fence < small.fence).count();
    assert!(running < 100 && before as u64 == running, "{before} went before it, of {running}");
    rig.run(&["tenants"]).await.expect(0).says("No tenant has");
}

#[tokio::test]
async fn every_kind_of_action_is_told_its_tenant() {
    let config = format!(
        r#"
        [routes.command]
        {TENANTS}exec = ["sh", "-c", 'printf "%s|%s" "$KEYLANE_TENANT" "$0"', "{{{{ tenant }}}}"]
        [routes.plain]
        shell = 'printf %s "${{KEYLANE_TENANT-none}}"'
        [routes.message]
        {TENANTS}publish = {{ subject = "target", mode = "core" }}
        "#
    );
    let rig = Rig::start(&[route("call", TENANTS), config]).await;
    let client = rig.jetstream().await.client();
    let mut messages = client.subscribe("target").await.unwrap();
    for source in ["command", "plain", "message", "call"] {
        rig.publish(source, source, source, r#"{"tenant": "Zoë & co"}"#).await;
    }

    let command = rig.outcome("command").await;
    assert_eq!(command.output.as_deref(), Some("Zoë & co|Zoë & co"));
    assert_eq!(command.tenant.as_deref(), Some("Zoë & co"));
    assert_eq!(rig.outcome("plain").await.output.as_deref(), Some("none"));
    let encoded = "Zo%C3%AB%20&%20co";
    assert_eq!(rig.receiver().call("call").await.header("keylane-tenant"), Some(encoded));
    let message = in_time("the message", messages.next()).await.unwrap();
    assert_eq!(message.headers.unwrap().get("Keylane-Tenant").unwrap().as_str(), encoded);
    rig.run(&["show", "command"]).await.expect(0).says("tenant    Zoë & co");
}

#[tokio::test]
async fn past_its_backlog_a_tenant_s_events_are_dead_and_can_be_replayed() {
    let mut rig = Rig::start(&[route("job", &format!("{TENANTS}backlog = 3"))]).await;
    rig.run(&["pause", "--route", "job"]).await.expect(0);
    rig.publish_all("job", apart("big", 3), r#"{"tenant": "big"}"#).await;
    rig.waits_for("big2", "paused").await;
    rig.take_over().await;

    rig.publish("job", "extra", "extra", r#"{"tenant": "big"}"#).await;
    rig.publish("job", "small", "small", r#"{"tenant": "small"}"#).await;
    rig.expect("extra:overflow").await;
    rig.run(&["dead", "list"]).await.expect(0).says("backlog");
    rig.run(&["resume", "--route", "job"]).await.expect(0);
    rig.expect("big0:done big1:done big2:done small:done").await;

    assert_eq!(rig.receiver().calls().len(), 4);
    rig.run(&["dead", "replay", "extra"]).await.expect(0);
    assert_eq!(rig.receiver().call("extra").await.header("keylane-tenant"), Some("big"));
}

#[tokio::test]
async fn priority_orders_keys_and_never_a_key_s_events() {
    let mut rig = Rig::start(&[route("job", "concurrency = 1\npriority = 'body.priority'")]).await;
    let gate = rig.receiver().hold(|_| true);
    let send = async |rig: &Rig, key, id, priority: i32| {
        rig.publish("job", key, id, json!({ "priority": priority }).to_string()).await;
    };
    send(&rig, "first", "running", 0).await;
    rig.receiver().call("running").await;
    for (key, id, priority) in
        [("a", "low", -1), ("b", "plain", 0), ("c", "before", -5), ("c", "hotfix", 10)]
    {
        send(&rig, key, id, priority).await;
    }
    rig.waits_for("c", "behind").await;
    rig.take_over().await;
    rig.run(&["why", "c"]).await.expect(0).says("priority 10");
    rig.run(&["show", "low"]).await.expect(0).says("priority  -1");
    gate.open();

    rig.check_all_done().await;
    assert_eq!(rig.receiver().ids(), ["running", "before", "hotfix", "plain", "low"]);
}

const EVERY_VALUE: &str = r#"
tenant = "{{ body.account }}"
weight = "body.seats"
priority = "body.urgency"
limits = ["api", "all"]
[limits.api]
per = "{{ tenant }}/{{ body.region }}"
concurrency = 1
[limits.all]
rate = "100/s"
"#;

#[tokio::test]
async fn a_value_that_cannot_be_rendered_makes_the_event_invalid_and_is_named() {
    let rig = Rig::start(&[route("job", EVERY_VALUE)]).await;
    let cases = [
        ("account", None, "`tenant`", "body.account"),
        ("seats", None, "`weight`", "body.seats"),
        ("seats", Some(json!(0)), "`weight`", "1000"),
        ("seats", Some(json!(1001)), "`weight`", "1000"),
        ("urgency", None, "`priority`", "body.urgency"),
        ("urgency", Some(json!(1.5)), "`priority`", "whole"),
        ("region", None, "api", "body.region"),
    ];
    for (number, (field, value, names, says)) in cases.into_iter().enumerate() {
        let mut body = json!({ "account": "acme", "seats": 5, "urgency": 1, "region": "eu" });
        let fields = body.as_object_mut().unwrap();
        fields.remove(field);
        fields.extend(value.map(|value| (field.to_owned(), value)));
        rig.publish("job", "key", &number.to_string(), body.to_string()).await;

        let outcome = rig.outcome(&number.to_string()).await;
        let detail = outcome.detail.unwrap_or_default();
        assert_eq!(outcome.reason, Some(Reason::Invalid), "{body}");
        assert!(detail.contains(names) && detail.contains(says), "{body}: {detail}");
    }
    assert_eq!(rig.receiver().calls().len(), 0);
}

#[tokio::test]
async fn try_shows_tenant_weight_priority_and_limits() {
    let config = format!("[routes.job]\nexec = ['echo', '{{{{ tenant }}}}']{EVERY_VALUE}");
    let pipeline = Pipeline::without_broker(&config).await;
    let body = r#"{"account": "acme", "seats": 5, "urgency": -2, "region": "eu"}"#;

    let shown = &pipeline.json(&["try", "job", "--body", body]).await[0];

    let fields = ["tenant", "weight", "priority", "limits", "exec"].map(|field| &shown[field]);
    let limits = json!({ "api": "acme/eu", "all": null });
    assert_eq!(json!(fields), json!(["acme", 5, -2, limits, ["echo", "acme"]]));
    let text = pipeline.run(&["try", "job", "--body", body]).await.expect(0);
    text.says("limits    api = acme/eu\n").says("limits    all\n");
}

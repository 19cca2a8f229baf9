//! Templates, from `check` to the action.

use keylane_tests::{Broker, Pipeline, Reason};

const CONFIG: &str = r#"
[routes.job]
when = "body.ref is matches('^refs/tags/v[0-9]+$')"
key = "{{ body.ref.rsplit('/', 1)[1] }}"
http.url = "$RECEIVER"
http.body = """\
{{ (body.prices | max(attribute='v')).v }} {{ body.name | urldecode }} \
{% if body.absent == 1 %}one{% else %}other{% endif %}"""
"#;

#[tokio::test]
async fn what_passes_check_renders() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), CONFIG).await;
    assert_eq!(pipeline.json(&["check"]).await["warnings"], serde_json::json!([]));
    pipeline.start_all().await;
    let body = |tag: &str| {
        let prices = r#"[{"v":9.50},{"v":19.99},{"v":100.00}]"#;
        format!(r#"{{"ref":"refs/tags/{tag}","name":"a+b%2Fc","prices":{prices}}}"#)
    };

    pipeline.post("job", "k", "candidate", body("v2-rc")).await;
    pipeline.post("job", "k", "release", body("v2")).await;

    assert_eq!(pipeline.outcome("candidate").await.reason, Some(Reason::Filtered));
    let call = pipeline.receiver().call("release").await;
    assert_eq!((&*call.key, call.text()), ("v2", "100.00 a b/c other"));
}

#[tokio::test]
async fn check_refuses_what_would_fail_on_every_event() {
    let pipeline = Pipeline::without_broker("").await;
    for (value, advice) in [
        ("body.ref.startwith('v')", "did you mean `startswith`?"),
        ("body.list | map('lowr')", "the filter `lowr` is unknown"),
        ("query.n + 1", "`| int`"),
        ("body.ref is matches('(')", "not a regular expression"),
    ] {
        pipeline.configure(&format!("[routes.a]\nexec = ['x', \"{{{{ {value} }}}}\"]"));
        pipeline.run(&["check"]).await.expect(2).says("keylane.toml:2:").says(advice);
    }
}

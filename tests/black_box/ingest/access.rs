//! Who may send, and what becomes of their credentials.

use keylane_tests::{Broker, OutcomeKind, Pipeline, RECORDED, eventually, http_builder};

use super::{accepted, gzip, hmac_hex, ingest_alone, running, status};

const GUARDED: &str = r#"
[ingest]
token = "secret-of-all"
[sources.url]
token = { file = "token" }
[sources.signed]
verify = { scheme = "hmac", header = "X-Mac", secret = ["secret-old", "secret-new"] }
[routes.job]
http = { url = "$RECEIVER", body = "{{ [headers, query, body] | tojson }}" }
[routes.url]
http = { url = "$RECEIVER", body = "{{ [headers, query, body] | tojson }}" }
[routes.signed]
http = { url = "$RECEIVER", body = "{{ [headers, query, body] | tojson }}" }
"#;

#[tokio::test]
async fn credentials_are_checked_and_then_appear_nowhere() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), GUARDED).await;
    pipeline.write("token", "secret-of-url\n");
    let services = pipeline.start_all().await;
    let (packed, post) = (gzip(b"unpacked"), |path| pipeline.request(path));
    let signed = |signature: String| {
        let request = post("/in/signed").header("Content-Encoding", "gzip");
        request.header("X-Mac", signature).body(packed.clone())
    };

    for refused in [
        post("/in/url?token=secret-wrong"),
        post("/in/job"),
        post("/in/job").bearer_auth("secret-of-url"),
        post("/in/%75rl").bearer_auth("secret-of-all"),
        post("/in/signed").bearer_auth("secret-of-all"),
        signed(hmac_hex("secret-new", "unpacked")),
    ] {
        assert_eq!(status(refused).await, 401);
    }
    for request in [
        post("/in/job").bearer_auth("secret-of-all").header("Origin", "https://site.example"),
        post("/in/job").basic_auth("anyone", Some("secret-of-all")).header("Cookie", "secret-c"),
        post("/in/url?access_token=secret-of-url"),
        post("/in/url?token=secret-of-url").header("X-Original-Uri", "/?token=secret-of-url"),
        signed(hmac_hex("secret-old", &packed)),
        signed(hmac_hex("secret-new", &packed)),
    ] {
        let call = pipeline.receiver().call(&accepted(request).await).await;
        let seen = call.text();
        assert!(seen.contains("\"host\""), "{seen}");
        assert!(
            !["secret-", "authorization", "x-mac"].iter().any(|word| seen.contains(word)),
            "{seen}"
        );
        assert_eq!(seen.contains("unpacked"), call.route == "signed");
    }

    assert_eq!(pipeline.receiver().calls().len(), 6);
    assert_eq!(services.ingest.logs("refused a request")[0].field("source"), "url");
    assert!(!services.ingest.stderr().contains("secret-"));
}

#[tokio::test]
async fn a_direct_publish_cannot_reach_a_source_with_credentials() {
    let (_broker, pipeline, _) =
        running(&format!("[sources.job]\ntoken = \"t\"\n{RECORDED}")).await;

    pipeline.publish("job", "web", "direct", "{}").await;
    let id = accepted(pipeline.request("/in/job/web?token=t")).await;

    assert_eq!(pipeline.outcome("direct").await.outcome, OutcomeKind::Dead);
    assert_eq!(pipeline.outcome(&id).await.outcome, OutcomeKind::Done);
    assert_eq!(pipeline.receiver().ids(), [id]);
}

#[tokio::test]
async fn listening_beyond_loopback_without_credentials_is_refused() {
    let broker = Broker::down();
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let output = pipeline.run(&["ingest", "--listen", "0.0.0.0:0"]).await;
    output.expect(2).says("the source job has no credentials").says("open = true");
}

#[tokio::test]
async fn a_foreign_page_cannot_send_even_under_a_name_that_points_here() {
    let (_broker, pipeline, _) = ingest_alone(RECORDED).await;
    let from = |origin: &str| pipeline.request("/in/job").header("Origin", origin);

    assert_eq!(status(from("https://site.example")).await, 403);
    assert_eq!(status(from("http://site.example").header("Host", "site.example")).await, 403);
    assert_eq!(status(from(&pipeline.url(""))).await, 202);
}

#[tokio::test]
async fn https_and_a_certificate_that_is_renewed() {
    let broker = Broker::down();
    let config = format!("[ingest]\ntls = {{ cert = \"c.pem\", key = \"k.pem\" }}\n{RECORDED}");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    pipeline.run(&["ingest"]).await.expect(2).says("c.pem");
    let issue = || {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        pipeline.write("c.pem", issued.cert.pem());
        pipeline.write("k.pem", issued.signing_key.serialize_pem());
        let trusted = reqwest::Certificate::from_der(issued.cert.der()).unwrap();
        http_builder().tls_certs_only([trusted]).build().unwrap()
    };
    let first = issue();
    let ingest = pipeline.ingest().await;
    let url = pipeline.url("/in/job").replace("http:", "https:");
    accepted(first.post(&url)).await;
    assert!(pipeline.request("/in/job").send().await.is_err());

    let second = issue();
    ingest.signal(keylane_tests::Signal::HUP);

    eventually("the new certificate", || second.post(&url).send()).await;
    // Only the connection that it already has can serve this client now.
    accepted(first.post(&url)).await;
}

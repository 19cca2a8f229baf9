//! Who may send, and what becomes of their credentials.

use keylane_tests::{Broker, OutcomeKind, Pipeline, RECORDED, eventually, http, http_builder};
use serde_json::json;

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
    assert_eq!(status(from("null")).await, 403);
    assert_eq!(status(from("eventgrid.azure.net")).await, 202);
}

#[tokio::test]
async fn a_link_or_an_image_cannot_send_by_get() {
    let sources = "[sources]\njob.methods = 'GET'\nown = { methods = 'GET', token = 't' }";
    let (_broker, pipeline, _) = ingest_alone(&format!("{sources}\n{RECORDED}")).await;
    let get = |path| http().get(pipeline.url(path));

    for (name, value) in [
        ("Sec-Fetch-Site", "cross-site"),
        ("Referer", "https://site.example/page"),
        ("Host", "site.example"),
    ] {
        assert_eq!(status(get("/in/job").header(name, value)).await, 403, "{name}");
        assert_eq!(status(get("/in/own?token=t").header(name, value)).await, 202, "{name}");
    }
    assert_eq!(status(get("/in/job")).await, 202);
    assert_eq!(status(get("/in/job").header("Sec-Fetch-Site", "none")).await, 202);
}

#[tokio::test]
async fn an_hmac_in_base64_in_a_list_or_by_another_hash_is_checked() {
    let config = r#"
        [sources]
        shop.verify = { scheme = "hmac", header = "X-Sig", secret = "s" }
        old.verify = { scheme = "hmac", header = "X-Sig", secret = "s", hash = "sha1" }
        long.verify = { scheme = "hmac", header = "X-Sig", secret = "s", hash = "sha512" }
        [routes]
        long.exec = ["true"]
        shop.exec = ["true"]
        old.exec = ["true"]
    "#;
    let (_broker, pipeline, _) = ingest_alone(config).await;
    let signed = |path, signature: &str| pipeline.request(path).header("X-Sig", signature);
    let listed = format!("v1={},v1={}", hmac_hex("former", "{}"), hmac_hex("s", "{}"));

    // The literals are from Python's `hmac`.
    let sha512 = "163ad76c3b4186b95b3fdd9635845afc2ceab6ff0ed3a34075d3575eb109ef9a\
                  8f50896f1878e7ca6c04cf5daf31c51114bf380a7517c27369845f9831ae82f7";
    for (path, other, signature) in [
        ("/in/shop", "/in/old", "FDyo1Re6GxgQJdcysc8nXZAQT8pXuwKlZVQpeKoYxLY="),
        ("/in/shop", "/in/old", &listed),
        ("/in/long", "/in/shop", sha512),
        ("/in/old", "/in/shop", "sha1=850413ce2dee4c4142838bab9e9086cb305da54d"),
    ] {
        assert_eq!(status(signed(path, signature).body("{}")).await, 202, "{signature}");
        assert_eq!(status(signed(path, signature).body("[]")).await, 401, "{signature}");
        assert_eq!(status(signed(other, signature).body("{}")).await, 401, "{signature}");
    }
}

#[tokio::test]
async fn headers_that_carry_credentials_reach_the_action_and_are_shown_to_nobody() {
    let config = r#"
        [routes.job]
        http = { url = "$RECEIVER", body = "{{ headers['x-vault-token'] }}" }
    "#;
    let (_broker, pipeline, services) = running(config).await;
    let _gate = pipeline.receiver().hold(|_| true);
    let request = pipeline.request("/in/job").header("X-Team", "payments");
    let request = request.header("X-Api-Key", "hunter2-a").header("X-Vault-Token", "hunter2-b");
    let id = accepted(request).await;
    assert_eq!(pipeline.receiver().call(&id).await.text(), "hunter2-b");

    let api = format!("http://{}/api/query", services.coordinator.addr("admin").await);
    let query = http().post(api).header("Content-Type", "application/json");
    let console = query.body(json!({ "show": { "id": id } }).to_string()).send().await.unwrap();
    let console = console.text().await.unwrap();
    let text = pipeline.run(&["show", &id]).await.expect(0).says("x-api-key: ***").stdout;
    for shown in [console, text, pipeline.json(&["show", &id]).await.to_string()] {
        assert!(shown.contains("payments") && !shown.contains("hunter2"), "{shown}");
    }
    let tried = pipeline.json(&["try", "job", "-d", "", "-H", "X-Vault-Token: hunter2-b"]).await;
    assert_eq!(tried[0]["body"], "***");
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

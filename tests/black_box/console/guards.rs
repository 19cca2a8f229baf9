//! Who the console answers.

use keylane_tests::{Broker, Pipeline, RECORDED, eventually, http};
use reqwest::RequestBuilder;

use super::console_url;

const PAUSE: &str = r#"{"pause":{"key":"web"}}"#;

fn post(url: &str, endpoint: &str, json: &'static str) -> RequestBuilder {
    http()
        .post(format!("{url}/api/{endpoint}"))
        .header("content-type", "application/json")
        .body(json)
}

fn query(url: &str) -> RequestBuilder {
    post(url, "query", r#""status""#)
}

async fn answer(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test]
async fn on_loopback_other_sites_and_hosts_are_refused() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let coordinator = pipeline.coordinator().await;
    coordinator.logged("active").await;
    let url = console_url(&coordinator).await;

    for (name, value) in [
        ("origin", "https://other.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("host", "other.example"),
        ("host", "127.0.0.1.other.example"),
        ("x-forwarded-for", "192.0.2.1"),
        ("x-real-ip", "192.0.2.1"),
        ("via", "1.1 proxy"),
        ("x-forwarded-host", "other.example"),
        ("x-forwarded-proto", "https"),
        ("forwarded", "for=192.0.2.1"),
        ("cf-connecting-ip", "192.0.2.1"),
        ("true-client-ip", "192.0.2.1"),
        ("x-original-uri", "/"),
        ("x-envoy-external-address", "192.0.2.1"),
    ] {
        let newer =
            [http().get(format!("{url}/api/v1/status")), post(&url, "v1/keys/web/pause", "{}")];
        for request in newer.into_iter().chain([query(&url), post(&url, "command", PAUSE)]) {
            assert_eq!(answer(request.header(name, value)).await.0, 403, "{name}: {value}");
        }
    }
    let as_a_form = http().post(format!("{url}/api/command")).header("content-type", "text/plain");
    assert_eq!(answer(as_a_form.body(PAUSE)).await.0, 415);
    assert_eq!(answer(post(&url, "command", "{")).await.0, 400);
    let (status, json) = answer(query(&url).header("origin", &url)).await;
    assert!(status == 200 && json.contains(r#""paused_keys":[]"#), "{status} {json}");

    assert_eq!(answer(http().get(&url).header("host", "other.example")).await.0, 403);
    let page = http().get(&url).header("host", "localhost:1234").send().await.unwrap();
    assert_eq!(page.status(), 200);
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
}

#[tokio::test]
async fn beyond_loopback_it_is_off_until_it_has_a_token() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let coordinator = pipeline.spawn(&["coordinator", "--admin", "0.0.0.0:0"]);
    coordinator.logged("active").await;
    let url = console_url(&coordinator).await;

    let (status, page) = answer(http().get(&url)).await;
    assert!(status == 403 && page.contains("[console]"), "{status} {page}");
    assert_eq!(answer(query(&url)).await.0, 403);
    assert_eq!(answer(http().get(format!("{url}/metrics"))).await.0, 200);

    pipeline.write("token", "first-secret\n");
    pipeline.configure(&format!("console.token = {{ file = 'token' }}\n{RECORDED}"));
    let with = |token| answer(query(&url).bearer_auth(token).header("host", "ops.example"));
    eventually("the token to apply", || async { with("first-secret").await.0 == 200 }).await;
    assert_eq!(with("first").await.0, 401);
    assert_eq!(answer(post(&url, "command", PAUSE)).await.0, 401);
    assert_eq!(answer(http().get(format!("{url}/healthz"))).await.0, 200);

    pipeline.write("token", "second-secret\n");
    assert_eq!((with("first-secret").await.0, with("second-secret").await.0), (401, 200));
    assert!(!coordinator.stderr().contains("-secret"));
}

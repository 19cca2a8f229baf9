//! Each way of telling the broker who we are.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use keylane_tests::{Broker, Cluster, Pipeline};
use nkeys::KeyPair;
use serde_json::{Value, json};

use super::{pipeline_with, refused, works, works_after_a_restart};

const SECRET: &str = "s3cret/p@ss";
const SECRET_IN_URL: &str = "s3cret%2Fp%40ss";

async fn password_broker() -> Broker {
    Broker::down()
        .config(&format!("authorization {{ user: app, password: {SECRET:?} }}"))
        .started()
        .await
}

async fn works_and_logs_no_secret(pipeline: &Pipeline) {
    pipeline.set_env("KEYLANE_LOG", "debug");
    let services = works(pipeline).await;
    for service in [services.ingest, services.coordinator, services.executor] {
        assert!(!service.stderr().contains("s3cret"));
    }
}

#[tokio::test]
async fn a_user_and_password() {
    let broker = password_broker().await;
    let nats =
        format!("url = '{}'\nuser = 'app'\npassword = {{ file = 'password' }}", broker.url());
    let pipeline = pipeline_with(&nats).await;
    pipeline.write("password", format!("{SECRET}\n"));
    works_and_logs_no_secret(&pipeline).await;
}

#[tokio::test]
async fn a_user_and_password_in_the_url() {
    let broker = password_broker().await;
    let pipeline = pipeline_with("").await;
    pipeline.set_env("NATS_URL", format!("nats://app:{SECRET_IN_URL}@{}", broker.addr()));
    works_and_logs_no_secret(&pipeline).await;
}

#[tokio::test]
async fn a_token_in_the_config_or_the_url() {
    for in_url in [false, true] {
        let config = format!("authorization {{ token: {SECRET:?} }}");
        let broker = Broker::down().config(&config).started().await;
        let pipeline = pipeline_with(&match in_url {
            false => format!("url = '{}'\ntoken = {{ env = 'BROKER_TOKEN' }}", broker.url()),
            true => format!("url = 'nats://{SECRET_IN_URL}@{}'", broker.addr()),
        })
        .await;
        pipeline.set_env("BROKER_TOKEN", SECRET);
        works_and_logs_no_secret(&pipeline).await;
    }
}

#[tokio::test]
async fn a_wrong_password_is_named_as_the_cause_but_not_shown() {
    let broker = password_broker().await;
    let pipeline = pipeline_with(&format!("url = 'nats://app:mistyped@{}'", broker.addr())).await;
    refused(&pipeline, &["refused the credentials"]).await;
    let output = pipeline.run(&["status"]).await.expect(1).says("refused the credentials");
    assert!(!output.stderr.contains("mistyped"));
}

#[tokio::test]
async fn an_nkey() {
    let user = KeyPair::new_user();
    let config = format!("authorization {{ users: [{{ nkey: {} }}] }}", user.public_key());
    let broker = Broker::down().config(&config).started().await;
    let pipeline =
        pipeline_with(&format!("url = '{}'\nnkey = {{ file = 'seed' }}", broker.url())).await;
    pipeline.write("seed", user.seed().unwrap() + "\n");
    works(&pipeline).await;
}

/// A NATS JWT of the given type, with no limits but those in `claims`.
fn jwt(kind: &str, subject: &KeyPair, issuer: &KeyPair, mut claims: Value) -> String {
    (claims["type"], claims["version"]) = (kind.into(), 2.into());
    let header = json!({ "typ": "JWT", "alg": "ed25519-nkey" });
    let expiry = claims.as_object_mut().unwrap().remove("exp").unwrap_or(0.into());
    let (issuer_key, subject) = (issuer.public_key(), subject.public_key());
    let body = json!({ "iss": issuer_key, "sub": subject, "exp": expiry, "nats": claims });
    let signed =
        [header, body].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

/// A server's config for an operator with one account, which has these JetStream limits.
fn under_an_operator(account: &KeyPair, mut limits: Value) -> String {
    let (operator, system) = (KeyPair::new_operator(), KeyPair::new_account());
    for name in ["subs", "data", "payload", "conn"] {
        limits[name] = (-1).into();
    }
    format!(
        "operator: {:?}\nsystem_account: {system}\nresolver: MEMORY\n\
         resolver_preload {{ {system}: {:?}, {}: {:?} }}",
        jwt("operator", &operator, &operator, json!({})),
        jwt("account", &system, &operator, json!({})),
        account.public_key(),
        jwt("account", account, &operator, json!({ "limits": limits })),
        system = system.public_key(),
    )
}

/// The credentials file of a new user. `expiry` is in seconds since 1970, or 0 for never.
fn creds(account: &KeyPair, expiry: u64) -> String {
    let (user, claims) =
        (KeyPair::new_user(), json!({ "subs": -1, "data": -1, "payload": -1, "exp": expiry }));
    let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n\n");
    block("NATS USER JWT", jwt("user", &user, account, claims))
        + &block("USER NKEY SEED", user.seed().unwrap())
}

fn unlimited_storage() -> Value {
    json!({ "disk_storage": -1, "streams": -1, "consumer": -1 })
}

#[tokio::test]
async fn a_credentials_file_that_expires_is_named_and_a_renewed_one_is_read() {
    let account = KeyPair::new_account();
    let config = under_an_operator(&account, unlimited_storage());
    let broker = Broker::down().config(&config).started().await;
    let pipeline = pipeline_with(&format!("url = '{}'\ncreds = 'app.creds'", broker.url())).await;
    pipeline.write("app.creds", creds(&account, 0));
    let services = works(&pipeline).await;

    // The restart makes each service sign in with these.
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    pipeline.write("app.creds", creds(&account, now + 2));
    broker.restart().await;
    for service in [&services.ingest, &services.coordinator, &services.executor] {
        service.mentioned("expired").await;
    }
    pipeline.write("app.creds", creds(&account, 0));

    let answer = pipeline.request("/in/job/web").header("Keylane-Id", "renewed").send().await;
    assert_eq!(answer.unwrap().status(), 202);
    pipeline.receiver().call("renewed").await;
}

#[tokio::test]
async fn an_account_with_only_a_tier_for_three_replicas() {
    let account = KeyPair::new_account();
    let limits = json!({ "tiered_limits": { "R3": unlimited_storage() } });
    let login = async_nats::ConnectOptions::with_credentials(&creds(&account, 0)).unwrap();
    let cluster = Cluster::with_config(&under_an_operator(&account, limits), login).await;
    let nats = format!("url = '{}'\ncreds = 'app.creds'\nreplicas = 3", cluster.url());
    let pipeline = pipeline_with(&nats).await;
    pipeline.write("app.creds", creds(&account, 0));
    works_after_a_restart(&pipeline, works(&pipeline).await).await;
}

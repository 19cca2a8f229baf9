//! TLS, with certificates on one side or on both.

use keylane_tests::{Broker, Pipeline, RECORDED};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::{pipeline_with, refused, works};

/// Writes `NAME.pem`, an authority, and for each holder a `.pem` that it signed and a `.key`.
fn write_certificates(pipeline: &Pipeline, name: &str, holders: &[&str]) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    pipeline.write(&format!("{name}.pem"), authority.pem());
    for holder in holders {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        pipeline.write(&format!("{holder}.pem"), params.signed_by(&key, &authority).unwrap().pem());
        pipeline.write(&format!("{holder}.key"), key.serialize_pem());
    }
}

async fn over_tls(mutual: bool, client_tls: &str) -> (Broker, Pipeline) {
    over_tls_with(&format!("verify: {mutual}"), client_tls).await
}

async fn over_tls_with(server_tls: &str, client_tls: &str) -> (Broker, Pipeline) {
    let broker = Broker::down();
    let pipeline = pipeline_with(&format!("url = '{}'\ntls = {client_tls}", broker.url())).await;
    write_certificates(&pipeline, "ca", &["server", "client"]);
    write_certificates(&pipeline, "other-ca", &[]);
    let [cert, key, ca] = ["server.pem", "server.key", "ca.pem"].map(|name| pipeline.path(name));
    let config = format!(
        "tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {ca:?}, {server_tls}, timeout: 60 }}"
    );
    (broker.config(&config).started().await, pipeline)
}

#[tokio::test]
async fn a_private_authority() {
    works(&over_tls(false, "{ ca = 'ca.pem' }").await.1).await;
}

#[tokio::test]
async fn a_client_certificate() {
    works(&over_tls(true, "{ ca = 'ca.pem', cert = 'client.pem', key = 'client.key' }").await.1)
        .await;
}

#[tokio::test]
async fn a_broker_signed_by_another_authority_is_refused() {
    refused(&over_tls(false, "{ ca = 'other-ca.pem' }").await.1, &["nats.tls", "certificate"])
        .await;
}

#[tokio::test]
async fn a_missing_client_certificate_is_named() {
    refused(&over_tls(true, "{ ca = 'ca.pem' }").await.1, &["nats.tls"]).await;
}

#[tokio::test]
async fn a_plain_broker_is_refused_when_tls_is_required() {
    let broker = Broker::start().await;
    let pipeline =
        pipeline_with(&format!("url = '{}'\ntls = {{ ca = 'ca.pem' }}", broker.url())).await;
    write_certificates(&pipeline, "ca", &[]);
    refused(&pipeline, &["nats.tls"]).await;
}

#[tokio::test]
async fn a_broker_that_wants_the_handshake_first_gets_it_once_that_is_set() {
    let (broker, pipeline) = over_tls_with("handshake_first: true", "{ ca = 'ca.pem' }").await;
    pipeline.run(&["status"]).await.expect(1).says("handshake_first");

    let tls = "tls = { ca = 'ca.pem', handshake_first = true }";
    pipeline.configure(&format!("{RECORDED}\n[nats]\nurl = '{}'\n{tls}", broker.url()));
    works(&pipeline).await;
}

#[tokio::test]
async fn what_is_wrong_with_a_self_signed_certificate_is_named_and_the_cure_works() {
    // The first is what `openssl req -x509` makes.
    for (is_ca, host, said) in [
        (IsCa::Ca(BasicConstraints::Unconstrained), "127.0.0.1", "CA:FALSE"),
        (IsCa::ExplicitNoCa, "elsewhere.invalid", "no subjectAltName for the host"),
        (IsCa::ExplicitNoCa, "127.0.0.1", "holds nothing"),
    ] {
        let broker = Broker::down();
        let nats = format!("url = '{}'\ntls = {{ ca = 'own.pem' }}", broker.url());
        let (pipeline, key) = (pipeline_with(&nats).await, KeyPair::generate().unwrap());
        let mut params = CertificateParams::new([host.to_owned()]).unwrap();
        params.is_ca = is_ca;
        let cert = pipeline.write("own.pem", params.self_signed(&key).unwrap().pem());
        let key = pipeline.write("own.key", key.serialize_pem());
        let config = format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, timeout: 60 }}");
        let _broker = broker.config(&config).started().await;

        let output = pipeline.run(&["destroy", "--yes"]).await;

        assert!((output.stdout.clone() + &output.stderr).contains(said), "{}", output.stderr);
    }
}

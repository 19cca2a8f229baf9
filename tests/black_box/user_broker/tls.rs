//! TLS, with certificates on one side or on both.

use keylane_tests::{Broker, Pipeline};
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
    let broker = Broker::down();
    let pipeline = pipeline_with(&format!("url = '{}'\ntls = {client_tls}", broker.url())).await;
    write_certificates(&pipeline, "ca", &["server", "client"]);
    write_certificates(&pipeline, "other-ca", &[]);
    let [cert, key, ca] = ["server.pem", "server.key", "ca.pem"].map(|name| pipeline.path(name));
    let config = format!(
        "tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {ca:?}, verify: {mutual}, timeout: 60 }}"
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

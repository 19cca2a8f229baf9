//! The listener's certificate.

use std::sync::Arc;

use keylane_config::Identity;
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

pub(super) fn acceptor(identity: &Identity) -> Result<TlsAcceptor, String> {
    let (cert, key) = (identity.cert.display(), identity.key.display());
    let chain = CertificateDer::pem_file_iter(&identity.cert)
        .and_then(Iterator::collect)
        .map_err(|error| format!("ingest.tls: cannot read {cert} as PEM certificates: {error}"))?;
    // Leave out the parser's error, which could quote a line of the key.
    let private = PrivateKeyDer::from_pem_file(&identity.key).map_err(|_| {
        format!("ingest.tls: cannot read {key}; it must hold an unencrypted PEM private key")
    })?;
    let provider = CryptoProvider::get_default().expect("the process installs one as it starts");
    let mut config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
        .map_err(|error| format!("ingest.tls: {cert} and {key} are not a usable pair: {error}"))?;
    config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    Ok(Arc::new(config).into())
}

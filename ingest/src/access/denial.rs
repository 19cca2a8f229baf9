//! Why a sender is not let in.

#[derive(Debug, PartialEq)]
pub(crate) enum Denial {
    Credentials(String),
    /// Only the signature is missing, as it is in many senders' handshakes.
    Unsigned(String),
    ForeignPage,
    /// The ingest cannot read the source's secrets, so it can check nobody.
    MissingSecret,
}

//! A secret token, compared in constant time.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// A token is kept as its hash, so that the time a comparison takes does not reveal even its
/// length.
#[derive(Clone)]
pub(super) struct Token([u8; 32]);

impl Token {
    pub fn new(token: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(token).into())
    }

    pub fn matches(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

//! A value that may come from the environment or a file.

use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretString};

/// A secret is read only where it is used, so that a service needs only its own secrets.
#[derive(Clone, Debug)]
pub enum Secret {
    Literal(SecretString),
    Env(String),
    File(PathBuf),
}

impl Secret {
    /// The error names the variable or file, never the value.
    pub fn read(&self) -> Result<SecretString, String> {
        let (value, origin) = match self {
            Self::Literal(value) => return Ok(value.clone()),
            Self::Env(name) => {
                let value = std::env::var(name)
                    .map_err(|_| format!("the variable {name} is not set to text; export it"))?;
                (value, format!("the variable {name}"))
            }
            Self::File(path) => {
                let origin = format!("the file {}", path.display());
                let text = std::fs::read_to_string(path)
                    .map_err(|error| format!("cannot read {origin}: {error}"))?;
                let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
                let line = text.strip_suffix("\r\n").or(text.strip_suffix('\n'));
                (line.unwrap_or(text).to_owned(), origin)
            }
        };
        if value.is_empty() {
            return Err(format!("{origin} is empty; put the secret there"));
        }
        Ok(value.into())
    }
}

/// This is for comparing two configs. It does not take constant time, so never use it to check
/// a sender's credentials.
impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Literal(own), Self::Literal(other)) => {
                own.expose_secret() == other.expose_secret()
            }
            (Self::Env(own), Self::Env(other)) => own == other,
            (Self::File(own), Self::File(other)) => own == other,
            _ => false,
        }
    }
}

/// Whether `name` can name an environment variable.
pub(crate) fn is_variable(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    !name.is_empty() && name.chars().all(allowed)
}

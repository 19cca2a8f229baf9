//! A value that may come from the environment or a file.

use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretString};

/// Read where it is used, so that a service needs only its own secrets.
#[derive(Clone, Debug)]
pub enum Secret {
    Literal(SecretString),
    Env(String),
    File(PathBuf),
}

impl Secret {
    /// The error names the variable or file, never the value.
    pub fn read(&self) -> Result<SecretString, String> {
        let (value, place) = match self {
            Self::Literal(value) => return Ok(value.clone()),
            Self::Env(name) => {
                let value = std::env::var(name)
                    .map_err(|_| format!("the variable {name} is not set to text; export it"))?;
                (value, format!("the variable {name}"))
            }
            Self::File(path) => {
                let place = format!("the file {}", path.display());
                let text = std::fs::read_to_string(path)
                    .map_err(|error| format!("cannot read {place}: {error}"))?;
                let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
                let line = text.strip_suffix("\r\n").or(text.strip_suffix('\n'));
                (line.unwrap_or(text).to_owned(), place)
            }
        };
        if value.is_empty() {
            return Err(format!("{place} is empty; put the secret there"));
        }
        Ok(value.into())
    }
}

/// Compares two configs. Never use it on what a sender gave: it is not constant in time.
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

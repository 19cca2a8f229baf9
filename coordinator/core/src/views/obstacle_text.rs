//! Builds an [`Obstacle`] from its parts.

use keylane_model::{Time, view::Obstacle};

pub const RECOVERING: &str =
    "the broker lost writes, so dispatch waits for the old leases to run out";

pub fn obstacle(kind: &str, detail: impl Into<String>) -> Obstacle {
    Obstacle { kind: kind.into(), detail: detail.into(), until: None, remedy: None }
}

pub fn until(at: Time, obstacle: Obstacle) -> Obstacle {
    Obstacle { until: Some(at), ..obstacle }
}

pub fn cleared_by(command: String, obstacle: Obstacle) -> Obstacle {
    Obstacle { remedy: Some(format!("keylane {command}")), ..obstacle }
}

//! Logs the controls and incidents that a commit has recorded.

use keylane_core::IncidentKind;
use keylane_model::{text::printable, view::AuditEntry};

pub fn control(entry: AuditEntry) {
    let AuditEntry { number, author, control, target, ok, changed, effect, .. } = entry;
    let (who, reason) = (printable(&author.who), author.reason.as_deref().map(printable));
    let (who, claimed, reason) = (&*who, author.claimed, reason.as_deref());
    tracing::info!(
        number,
        who,
        claimed,
        control,
        on = target,
        reason,
        ok,
        changed,
        effect,
        "control"
    );
}

pub fn incident(kind: IncidentKind, detail: &str) {
    match kind {
        IncidentKind::WritesLost => tracing::error!(detail, "the broker lost writes"),
        IncidentKind::LeaseLost => tracing::warn!(detail, "lease revoked"),
        IncidentKind::StaleResult => tracing::warn!(detail, "stale result"),
        IncidentKind::Unreadable => tracing::warn!(detail, "unreadable message"),
        IncidentKind::Breaker => tracing::warn!(detail, "breaker changed"),
        IncidentKind::Cap => tracing::warn!(detail, "cap reached"),
    }
}

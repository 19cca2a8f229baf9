//! Marks in a stream's metadata, which tell other services that its setup is not finished.

use serde_json::Value;

use super::api::StreamInfo;

/// Metadata of JOURNAL while its cap is only a test of the room that there is.
pub(super) const PROBING: &str = "keylane.probing";

/// Metadata of a stream that was created again, until its cap is settled.
pub(super) const UNCAPPED: &str = "keylane.uncapped";

pub(super) fn is_marked(info: &StreamInfo, mark: &str) -> bool {
    !info.config["metadata"][mark].is_null()
}

/// Returns whether the mark was there.
pub(super) fn unmark(settings: &mut Value, mark: &str) -> bool {
    settings["metadata"].as_object_mut().and_then(|all| all.remove(mark)).is_some()
}

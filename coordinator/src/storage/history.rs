//! Looks up past outcomes in HISTORY.

use keylane_model::{Outcome, Reason, subjects::Asset};
use keylane_service::broker::{BrokerError, Lookup};

use crate::context::Context;

/// How far a search reads. Only outcomes that were still unpublished can be written ahead of the
/// wanted one, and they fit in this many messages.
const MESSAGES_SEARCHED: u64 = 2000;

/// Finds the outcome of an id on a route. It was stored soon after the sequence `after`.
pub async fn find(
    context: &Context,
    after: u64,
    route: &str,
    id: &str,
) -> Result<Option<Outcome>, BrokerError> {
    let (stream, mut next) = (context.stream(Asset::History), after + 1);
    let start = format!(r#"{{"id":{},"#, serde_json::Value::from(id));
    while let Some(message) = context.broker.message(&stream, Lookup::From(next, ">")).await?
        && message.seq <= after + MESSAGES_SEARCHED
    {
        let lines = message
            .payload
            .rsplit(|&byte| byte == b'\n')
            .filter(|line| line.starts_with(start.as_bytes()));
        let mut outcomes = lines.filter_map(|line| serde_json::from_slice::<Outcome>(line).ok());
        let found = outcomes.find(|it| &*it.route == route && it.reason != Some(Reason::Duplicate));
        if found.is_some() {
            return Ok(found);
        }
        next = message.seq + 1;
    }
    Ok(None)
}

//! Sums up the requests that the ingests say they have refused.

use std::{cmp::Reverse, collections::BTreeMap};

use keylane_model::{Time, live::Presence, view::Refusal};

const LISTED: usize = 100;
const WARNED_OF: usize = 5;

/// One entry for each source and status, the latest first.
pub fn sum<'a>(services: impl Iterator<Item = &'a Presence>) -> Vec<Refusal> {
    let mut all = Vec::from_iter(services.flat_map(|service| &service.refusals));
    all.sort_by_key(|refusal| Reverse(refusal.last));
    let mut sums = BTreeMap::<_, Refusal>::new();
    for refusal in all {
        sums.entry((&refusal.source, refusal.status))
            .and_modify(|sum| sum.count = sum.count.saturating_add(refusal.count))
            .or_insert_with(|| refusal.clone());
    }
    let mut sums = Vec::from_iter(sums.into_values());
    sums.sort_by_key(|refusal| Reverse(refusal.last));
    sums.truncate(LISTED);
    sums
}

pub fn warnings(refusals: &[Refusal], now: Time) -> Vec<String> {
    let warning = |Refusal { source, status, count, reason, last }: &Refusal| {
        let requests = if *count == 1 { "request" } else { "requests" };
        let to = match &**source {
            "_unknown" => "to sources that the config does not name".into(),
            name => format!("to the source {name}"),
        };
        let ago = match now.since(*last).as_secs() {
            seconds @ ..120 => format!("{seconds}s"),
            seconds => format!("{}m", seconds / 60),
        };
        format!("{count} {requests} {to} refused with {status}, the last {ago} ago: {reason}")
    };
    let mut warnings = Vec::from_iter(refusals.iter().take(WARNED_OF).map(warning));
    if refusals.len() > WARNED_OF {
        warnings.push("more requests were refused; see `keylane status --json`".into());
    }
    warnings
}

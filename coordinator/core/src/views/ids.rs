//! How many ids are remembered, and for how long they can be.

use keylane_model::view::IdOutlook;

use super::context::Views;
use crate::{dedupe::outlook::Forecast, segments::sizes};

impl Views<'_> {
    pub(super) fn id_outlook(&self) -> IdOutlook {
        let cap = sizes::ids_held(self.state.routes().capacity());
        let forecast = self.outlook.forecast(cap);
        IdOutlook {
            cap,
            per_second: forecast.as_ref().map_or(0.0, |it| it.ids_a_second),
            window_held_seconds: forecast.map(|it| it.held.as_secs()),
        }
    }

    /// Warns if the cap cannot hold the dedupe window. To ignore short bursts, it waits until a
    /// quarter of the cap is used.
    pub(super) fn short_window(&self) -> Option<String> {
        let cap = sizes::ids_held(self.state.routes().capacity());
        let Forecast { ids_a_second, held, wanted } = self.outlook.forecast(cap)?;
        (held < wanted && self.state.remembered_ids() >= cap / 4).then(|| {
            let [held, wanted] = [held, wanted].map(humantime::format_duration);
            format!(
                "at {ids_a_second:.0} ids a second, the cap of {cap} holds them for {held} and not \
                 for {wanted}, so older duplicates would run; raise the cap of SNAPSHOTS, or \
                 shorten `dedupe_window`"
            )
        })
    }
}

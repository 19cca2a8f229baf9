//! The events that await approval.

use keylane_model::view::ApprovalView;

use super::context::Views;
use crate::{
    rules::{approve, expire},
    shell,
};

impl Views<'_> {
    /// The oldest first.
    pub fn approvals(&self) -> impl Iterator<Item = ApprovalView> {
        self.state.lanes().marked().asked().iter().filter_map(|&(seq, ())| {
            let record = self.state.lanes().event(seq)?;
            let route = &self.state.routes()[record.route];
            let until = approve::deadline(&route.rule, record)?;
            Some(ApprovalView {
                id: record.id.clone(),
                key: record.key.clone(),
                route: route.name.clone(),
                seq,
                since: record.marks().asked()?,
                until: expire::deadline(&route.rule, record).map_or(until, |at| at.min(until)),
                remedy: shell::approve(seq, record, route),
            })
        })
    }
}

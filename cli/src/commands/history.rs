//! `history`: past outcomes.

use std::collections::HashSet;

use anyhow::Result;
use keylane_model::{
    Outcome,
    view::{HistoryPage, Query},
    wire::OutcomeFilter,
};

use crate::{
    args::{Extent, Format, Global, SelectEnded},
    output::{self, PagedList, describe},
    pipeline::Pipeline,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    select: SelectEnded,
    #[command(flatten)]
    extent: Extent,
    #[command(flatten)]
    format: Format,
}

pub async fn run(global: &Global, Args { select, extent, format }: Args) -> Result<()> {
    let filter = select.filter(None)?;
    let pipeline = Pipeline::connect(global).await?;
    let mut listing = PagedList::new(format, extent.rows(format));
    let (mut from, mut before) = (None, HashSet::new());
    while listing.wanted() > 0 {
        let searching = output::progress(None).with_message("searching the history");
        let (wanted, mut rows) = (listing.wanted(), Vec::new());
        while rows.len() < wanted {
            let query = Query::History { filter: filter.clone(), limit: wanted - rows.len(), from };
            let page: HistoryPage = pipeline.ask_newer(&query).await?;
            // An outcome that a new leader stored again may be on two pages.
            rows.extend(page.rows.into_iter().filter(|outcome| before.insert(outcome.seq)));
            from = page.next;
            if from.is_none() {
                break;
            }
        }
        drop(searching);
        listing.page(&rows, ["ID", "KEY", "ROUTE", "ENDED", "OUTCOME", "TOOK", "DETAIL"], cells)?;
        before = rows.iter().map(|outcome| outcome.seq).collect();
        if from.is_none() {
            break;
        }
    }
    let empty = match filter == OutcomeFilter::default() {
        true => "The history is empty.",
        false => "No outcome in the history matches.",
    };
    listing.finish(from.is_some(), empty);
    Ok(())
}

fn cells(outcome: &Outcome) -> [String; 7] {
    let took = outcome.started.map(|started| describe::span(outcome.finished.since(started)));
    [
        outcome.id.to_string(),
        outcome.key.to_string(),
        outcome.route.to_string(),
        describe::clock(outcome.finished),
        describe::verdict(outcome).1,
        took.unwrap_or_default(),
        describe::detail(outcome),
    ]
}

//! `audit`: who gave which control, why, and what it did.

use anyhow::Result;
use keylane_model::{
    Time,
    view::{AuditEntry, Page, Query},
};

use crate::{
    args::{self, Extent, Format, Global},
    output::{PagedList, describe},
    pipeline::Pipeline,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only those since then: an age such as 2h, or a time
    #[arg(long, value_name = "TIME", value_parser = args::moment)]
    since: Option<Time>,
    #[command(flatten)]
    extent: Extent,
    #[command(flatten)]
    format: Format,
}

pub async fn run(global: &Global, Args { since, extent, format }: Args) -> Result<()> {
    let pipeline = Pipeline::connect(global).await?;
    let (mut listing, mut before) = (PagedList::new(format, extent.rows(format)), None);
    loop {
        let query = Query::Audit { since, before, limit: listing.wanted() };
        let page: Page<AuditEntry> = pipeline.ask_newer(&query).await?;
        listing.page(
            &page.rows,
            ["TIME", "WHO", "CONTROL", "TARGET", "REASON", "EFFECT"],
            |it| {
                [
                    describe::clock(it.time),
                    it.author.name(),
                    it.control.clone(),
                    it.target.clone(),
                    it.author.reason.as_deref().unwrap_or("-").into(),
                    if it.ok { it.effect.clone() } else { format!("nothing: {}", it.effect) },
                ]
            },
        )?;
        let Some(last) = page.rows.last().filter(|_| page.more && listing.wanted() > 0) else {
            listing.finish(page.more, "No control was given in that time.");
            return Ok(());
        };
        before = Some(last.number);
    }
}

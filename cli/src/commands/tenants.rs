//! `tenants`: who has unfinished events.

use anyhow::Result;
use keylane_model::view::{PAGE_ROWS, Page, Query, TenantView};

use crate::{
    args::{Format, Global},
    output::{self, PagedList},
    pipeline::Pipeline,
};

#[derive(clap::Args)]
pub struct Args {
    /// The most rows, up to 1000 [default: 50, or 1000 with --json]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=PAGE_ROWS as i64))]
    limit: Option<u32>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(global: &Global, Args { limit, format }: Args) -> Result<()> {
    let limit = limit.map_or(if format.json { PAGE_ROWS } else { 50 }, |limit| limit as usize);
    let pipeline = Pipeline::connect(global).await?;
    let page: Page<TenantView> = pipeline.ask_newer(&Query::Tenants { limit }).await?;
    let mut listing = PagedList::new(format, limit);
    listing.page(&page.rows, ["TENANT", "WEIGHT", "RUNNING", "WAITING"], |own| {
        [
            own.tenant.to_string(),
            own.weight.to_string(),
            own.running.to_string(),
            own.waiting.to_string(),
        ]
    })?;
    listing.finish(false, "No tenant has an unfinished event.");
    if page.more {
        let shown = page.rows.len();
        output::note(format!("These {shown} have the most unfinished events, and there are more."));
    }
    Ok(())
}

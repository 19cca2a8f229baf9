//! A pipeline that crashed with every route rule of release 0.1 in mid-flight.
//!
//! [`store`] plays one story twice. The first wave of it ends up in a snapshot, and the second in
//! the journal behind that, so each kind of state is stored in both ways. [`finish`] shows that
//! each still has its effect. It must go on fitting the archives that exist, so a later rule needs
//! a story of its own.

mod at_rest;
mod bodies;
mod config;
mod finish;
mod store;

use super::archive;

#[tokio::test]
async fn format_1_opens_and_finishes() {
    let (_broker, pipeline) = Box::pin(finish::finish(&archive::fixture("1-every-rule"))).await;

    // This archive has no orphans, so an object that stays was counted wrongly.
    for label in ["BODIES", "ASIDE"] {
        pipeline.emptied(label).await;
    }
}

#[tokio::test]
async fn format_2_opens_and_finishes() {
    Box::pin(finish::finish(&archive::fixture("2-every-rule"))).await;
}

#[tokio::test]
async fn what_this_build_stores_opens_and_finishes() {
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("pipeline.tar.gz");
    Box::pin(store::store(&archive)).await;
    Box::pin(finish::finish(&archive)).await;
    archive::keep_if_asked(&archive);
}

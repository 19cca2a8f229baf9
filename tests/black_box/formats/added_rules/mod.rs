//! A pipeline that crashed with everything in mid-flight that release 0.2 added.
//!
//! [`store`] plays the story in two waves, so each kind of state is in a snapshot and in the journal
//! behind it. [`finish`] shows that each still has its effect. It must go on fitting the archives
//! that exist, so a later rule needs a story of its own.

mod at_rest;
mod bodies;
mod config;
mod finish;
mod play;
mod store;

use super::archive;

#[tokio::test]
async fn format_2_opens_and_finishes() {
    Box::pin(finish::finish(&archive::fixture("2-added-rules"))).await;
}

#[tokio::test]
async fn what_this_build_stores_opens_and_finishes() {
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("pipeline.tar.gz");
    Box::pin(store::store(&archive)).await;
    Box::pin(finish::finish(&archive)).await;
    archive::keep_if_asked(&archive);
}

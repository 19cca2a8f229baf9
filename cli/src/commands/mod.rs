//! The commands that do one thing and exit. Each module holds its flags beside its work.

pub mod audit;
pub mod config;
pub mod controls;
pub mod dead;
pub mod destroy;
pub mod dry_run;
pub mod group;
pub mod history;
pub mod lanes;
pub mod limits;
pub mod logs;
pub mod manual;
pub mod replay;
pub mod send;
pub mod show;
pub mod status;
pub mod tail;
pub mod tenants;
pub mod test;

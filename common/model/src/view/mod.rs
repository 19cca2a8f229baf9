//! What the active coordinator tells people and scripts. This is public JSON: fields are only
//! ever added. Texts may hold a sender's control characters.

mod controls;
mod events;
mod flow;
mod groups;
mod obstacle;
mod page;
mod past;
mod query;
mod reply;
mod routes;
mod sample;
mod services;
mod status;

pub use controls::{ApprovalView, PauseView};
pub use events::{EventView, InputView, KeyView, Life, RunningView};
pub use flow::{BreakerView, LimitValueView, LimitView, TenantView};
pub use groups::{GroupView, HealthView, MemberView, VersionCount};
pub use obstacle::Obstacle;
pub use page::{PAGE_ROWS, Page};
pub use past::{AuditEntry, HistoryPage, KeptPage, KeptView};
pub use query::Query;
pub use reply::Reply;
pub use routes::{RouteDetail, RouteView, RuleView};
pub use sample::Sample;
pub use services::{Refusal, ScheduleView, ServiceView};
pub use status::{Fight, IdOutlook, Incident, PoolView, SlotView, Status, StorageView};

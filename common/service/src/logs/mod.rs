//! The logs of attempts: how they are stored in the stream LOGS, and how they are read.
//!
//! A log is a row of pages, each on a subject of its own. The last page is written again as it grows,
//! and past the log's cap a new page takes the subject of an old one. So a log keeps its start and its
//! end, and nobody has to trim it.
//!
//! - Each page says where its text lies in the log, so a reader sees and marks every gap.
//! - Whatever is read is passed through an [`EscapeFilter`], so it is text whoever wrote it.

mod escapes;
mod excerpt;
mod name;
mod page;
mod store;
mod style;

pub use escapes::{EscapeFilter, plain, spans};
pub use excerpt::{Cursor, Excerpt, Part};
pub use name::{LogFilter, LogName};
pub use page::{Layout, LogEnd, LogInfo, PAGE_BYTES, Page, PageText};
pub use store::{LogError, LogStore};
pub use style::{Color, Span, Style};

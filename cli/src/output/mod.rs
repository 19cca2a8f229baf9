//! Everything that commands print. Whatever text comes in, no control character goes out raw.

pub mod describe;
mod listing;
mod progress;
mod terminal;

pub use listing::{PagedList, table};
pub use progress::{progress, steps};
pub use terminal::{
    Tone, error, field, json, json_line, line, note, quote, quote_output, raw, styled, toned,
};

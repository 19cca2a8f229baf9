//! Everything that commands print. Whatever text comes in, no control character goes out raw.

pub mod describe;
mod listing;
mod terminal;

pub use listing::{PagedList, table};
pub use terminal::{
    Tone, error, field, json, json_line, line, note, progress, quote, quote_output, raw, steps,
    styled, toned,
};

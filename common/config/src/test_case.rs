//! An entry of `[[tests]]`: an event, and what routes must make of it.

use std::path::PathBuf;

use serde_json::{Map, Value};

#[derive(Clone, Debug)]
pub struct TestCase {
    pub name: String,
    /// Where it is written.
    pub file: PathBuf,
    pub line: usize,
    pub source: String,
    pub body: TestBody,
    /// Their names are in lower case.
    pub headers: Vec<(String, String)>,
    pub query: Vec<(String, String)>,
    pub key: Option<String>,
    pub id: Option<String>,
    pub subject: Option<String>,
    /// For each route, one entry for each event that it makes. The route is
    /// [`NO_ROUTE`](keylane_model::NO_ROUTE) if the event must reach none.
    pub expect: Vec<(String, Vec<Expectation>)>,
}

#[derive(Clone, Debug)]
pub enum TestBody {
    Text(String),
    File(PathBuf),
}

/// Fields by the names that `keylane try --json` gives them, always with `result`. Each is text, or
/// a list or an object of texts.
pub type Expectation = Map<String, Value>;

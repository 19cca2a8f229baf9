//! Every key of the config file, declared once: its name, its type and its description.
//!
//! The doc comment of a key is what editors show, through the schema. Errors list a table's keys
//! in the order of their declaration.

mod actions;
mod connections;
mod groups;
mod limits;
mod routes;
mod search;
mod sources;
mod test_cases;
mod top;

pub(super) use self::{
    actions::*, connections::*, groups::*, limits::*, routes::*, search::search, sources::*,
    test_cases::*, top::*,
};

//! Telling an event that kills its executor from those that only ran beside it.
//!
//! After two losses an event is a suspect, and no executor runs two suspects at once. A loss makes it
//! dead only if nothing else was lost with it. If something was, it next runs with nothing beside it.

/// What may run beside an event on its executor, given how often it was lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Isolation {
    #[default]
    None,
    /// Not beside another suspect.
    Apart,
    /// Not beside anything.
    Alone,
}

const SUSPECT_LOSSES: u32 = 2;

impl Isolation {
    pub fn after(losses: u32) -> Self {
        match losses {
            ..SUSPECT_LOSSES => Self::None,
            SUSPECT_LOSSES => Self::Apart,
            _ => Self::Alone,
        }
    }

    /// Whether an event that ran like this, and was lost, is to blame for it.
    pub fn is_to_blame(self, had_company: bool) -> bool {
        match self {
            Self::None => false,
            Self::Apart => !had_company,
            Self::Alone => true,
        }
    }
}

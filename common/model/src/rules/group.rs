//! A group's rules, and the steps that it takes on its members.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::run::RunRule;
use crate::{Text, codec::is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupRule {
    pub min: u32,
    pub max: u32,
    /// This and `version` apply only when the group is first created.
    pub count: u32,
    pub version: Text,
    pub hosts: Vec<Text>,
    pub parallel: u32,
    pub start: RunRule,
    pub stop: RunRule,
    #[serde(default, skip_serializing_if = "is_default")]
    pub health: Option<HealthRule>,
    /// `on_failure = "rollback"`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollback: bool,
    /// A source, like `on_settled`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_halted: Option<Text>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_settled: Option<Text>,
}

impl GroupRule {
    pub fn run(&self, step: Step) -> Option<&RunRule> {
        match step {
            Step::Start => Some(&self.start),
            Step::Stop => Some(&self.stop),
            Step::Check => self.health.as_ref().map(|health| &health.run),
        }
    }

    /// The actions that it has.
    pub fn runs(&self) -> impl Iterator<Item = (Step, &RunRule)> {
        Step::ALL.into_iter().filter_map(|step| Some((step, self.run(step)?)))
    }

    /// The sources that its reports go to.
    pub fn reports_to(&self) -> impl Iterator<Item = &Text> {
        self.on_halted.iter().chain(&self.on_settled)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HealthRule {
    pub run: RunRule,
    pub every: Duration,
    pub failures: u32,
}

/// The actions of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Start,
    Stop,
    Check,
}

impl Step {
    pub const ALL: [Self; 3] = [Self::Start, Self::Stop, Self::Check];
    /// How the route and the key of a check end.
    pub const CHECK_SUFFIX: &str = ":health";

    /// The route that this step's tasks run under. No configured route has a colon.
    pub fn route(self, group: &str) -> Text {
        match self {
            Self::Start => format!("{group}:start").into(),
            Self::Stop => format!("{group}:stop").into(),
            Self::Check => format!("{group}{}", Self::CHECK_SUFFIX).into(),
        }
    }
}

/// The member that a start, stop or check acts on. Its templates see these four names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub group: Text,
    pub index: u32,
    pub version: Text,
    pub host: Option<Text>,
}

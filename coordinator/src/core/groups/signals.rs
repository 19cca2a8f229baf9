//! Signals and commands only change what is desired, so none is refused for a rollout.

use keylane_model::{
    Reason, Text,
    plan::Signal,
    text,
    view::Reply,
    wire::{GroupCommand, Scale},
};

use crate::core::{
    Core,
    controls::{did, refused},
    fact::Fact,
    state::Ending,
};

impl Core {
    pub(in crate::core) fn signal_group(&mut self, name: &Text, signal: &Signal) -> Ending {
        match self.desire(name, signal.scale, signal.deploy.as_ref()) {
            Ok((_, detail)) => Ending { reason: None, detail: Some(detail) },
            Err(why) => Ending::because(Reason::Invalid, why),
        }
    }

    pub(in crate::core) fn command_group(&mut self, name: &Text, command: GroupCommand) -> Reply {
        let result = match command {
            GroupCommand::Scale(scale) => self.desire(name, Some(scale), None),
            GroupCommand::Deploy(version) => self.desire(name, None, Some(&version)),
            GroupCommand::Rollback => self.roll_back(name),
            GroupCommand::Replace(index) => self.replace(name, index),
        };
        result.map_or_else(refused, |(changed, message)| did(changed.into(), message))
    }

    /// Whether anything changed, and what.
    fn desire(
        &mut self,
        name: &Text,
        scale: Option<Scale>,
        deploy: Option<&Text>,
    ) -> Result<(bool, String), String> {
        let rule = self.state.rules.groups.get(name).ok_or_else(|| unknown(name))?;
        if deploy.is_some_and(|version| !text::is_key(version)) {
            return Err("a version is 1 to 1024 bytes of text".into());
        }
        let group = &self.state.groups[name];
        let (mut count, mut told) = (group.count, Vec::new());
        if let Some(scale) = scale {
            let asked = match scale {
                Scale::By(delta) => i64::from(count).saturating_add(delta),
                Scale::To(count) => count,
            };
            count = asked.min(rule.max.into()).max(rule.min.into()) as u32;
            let clamped = match i64::from(count).cmp(&asked) {
                std::cmp::Ordering::Less => format!(" (clamped to max, from {asked})"),
                std::cmp::Ordering::Greater => format!(" (clamped to min, from {asked})"),
                std::cmp::Ordering::Equal => String::new(),
            };
            told.push(format!("count {} -> {count}{clamped}", group.count));
        }
        let version = deploy.unwrap_or(&group.version).clone();
        told.extend(deploy.map(|version| format!("version {} -> {version}", group.version)));
        let changed = count != group.count || version != group.version;
        let halted = group.halted.is_some();
        if changed {
            self.record(Fact::Desired { group: name.clone(), count, version });
        }
        let resumed = halted && deploy.is_some();
        if resumed {
            self.record(Fact::Resumed { group: name.clone() });
        }
        told.extend(halted.then(|| if resumed { "going on" } else { "still halted" }.to_owned()));
        Ok((changed || resumed, format!("{name}: {}", told.join(", "))))
    }

    fn roll_back(&mut self, name: &Text) -> Result<(bool, String), String> {
        let group = self.state.groups.get(name).ok_or_else(|| unknown(name))?;
        let never =
            || format!("{name} has never settled; name a version with `keylane group deploy`");
        let version = group.settled_version.clone().ok_or_else(never)?;
        self.desire(name, None, Some(&version))
    }

    fn replace(&mut self, name: &Text, index: u32) -> Result<(bool, String), String> {
        self.state.rules.groups.get(name).ok_or_else(|| unknown(name))?;
        if !self.state.groups[name].members.contains_key(&index) {
            return Err(format!("{name} has no member {index}; see `keylane group status {name}`"));
        }
        self.record(Fact::Condemned { group: name.clone(), index });
        self.record(Fact::Resumed { group: name.clone() });
        Ok((true, format!("{name}: replacing member {index}")))
    }
}

fn unknown(name: &str) -> String {
    format!("there is no group {name:?}; add it under [groups] in the coordinator's config")
}

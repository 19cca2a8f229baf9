//! An operator who meddles during the storm, and afterwards does only what needs an operator.

use std::time::Duration;

use keylane_model::{
    Text,
    wire::{Command, Control, DeadFilter, GroupCommand, Scale, Settlement, Target},
};
use keylane_service::broker::Expect;

use super::GROUP;
use crate::world::World;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Longer than any request can be on its way, or any fault can last.
const LAST_ECHO: Duration = Duration::from_secs(3);

impl World {
    pub(super) fn meddle(&mut self) {
        let dice = &mut self.dice;
        let unfinished =
            self.check.state.lanes().events().iter().map(|(_, it)| (it.id.clone(), it.key.clone()));
        let (id, key) = dice.any(unfinished).unwrap_or(("e1".into(), "k0".into()));
        let route = Target::Route(dice.pick(&["r0", "r1"]).into());
        let target = dice.pick(&[Target::Key(key.clone()), route]);
        let settlement = dice.pick(&[Settlement::Done, Settlement::Failed, Settlement::Retry]);
        let of_group = [
            GroupCommand::Scale(Scale::To(dice.within(0..7).into())),
            GroupCommand::Deploy(format!("v{}", dice.within(0..3)).into()),
            GroupCommand::Rollback,
            GroupCommand::Replace(dice.within(0..4)),
        ];
        let command = match dice.within(0..12) {
            0 => Command::Pause(target),
            1 => Command::Resume(target),
            2 | 3 => Command::Cancel { id },
            4 => Command::Retry { key },
            5 => Command::Forget { key },
            6 => Command::Unlock { key, settlement },
            7 | 8 => Command::Replay(DeadFilter::default()),
            9 => Command::Drop(DeadFilter { route: Some("r0".into()), ..DeadFilter::default() }),
            _ => Command::Group { group: GROUP.into(), command: dice.pick(&of_group) },
        };
        let control = self.command(command);
        if self.dice.percent(20) {
            let pause = self.dice.millis(0..1000);
            self.after(pause, |world| drop(world.store_control(control, Expect::Anything)));
        }
    }

    /// Clears what waits for an operator by design, until nothing is left.
    pub(super) fn clear_up(&mut self) {
        let state = &self.check.state;
        let mut commands = Vec::from_iter(self.check.paused().map(Command::Resume));
        let stuck = self.check.stuck_keys().into_iter();
        commands.extend(stuck.map(|key| Command::Unlock { key, settlement: Settlement::Failed }));
        commands.extend(self.check.halted_at().map(|version: Text| Command::Group {
            group: GROUP.into(),
            command: GroupCommand::Deploy(version),
        }));
        if state.lanes().events().is_empty()
            && !state.dead_letters().has_recalled()
            && !state.dead_letters().is_empty()
        {
            commands.push(Command::Drop(DeadFilter::default()));
        }
        let is_quiet = commands.is_empty()
            && self.now > crate::world::STORM + LAST_ECHO
            && self.actions.is_empty()
            && self.broker.work.messages.is_empty()
            && self.check.has_finished(self.workload.stored);
        if state.routes().rules().routes != self.workload.config.rules.routes {
            // The last rules to be stored win, and a late copy of the old ones may be the last.
            self.reload(self.workload.config.clone());
        }
        for command in commands {
            self.command(command);
        }
        self.finished = is_quiet && self.has_done_chores();
        self.after(LOOK_EVERY, Self::clear_up);
    }

    fn command(&mut self, command: Command) -> Control {
        let control = Control::Command { token: self.dice.nonce(), command };
        self.store_control(control.clone(), Expect::Anything).ok();
        control
    }
}

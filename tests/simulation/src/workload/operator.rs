//! An operator who meddles during the storm, and afterwards does only what `status` calls for.
//!
//! The operator never raises a cap, although `status` may offer that. It would cure any deadlock on
//! room, and P8 promises a way out that needs none.

use std::{sync::Arc, time::Duration};

use keylane_config::Config;
use keylane_model::{
    view::{KeyView, PAGE_ROWS, Page, Query, Status},
    wire::{
        Author, Awaiting, Command, DeadFilter, GroupCommand, Request, Scale, Selection, Settlement,
        Target,
    },
};
use keylane_service::{broker::Broker, client};

use super::config::{self, GROUP};
use crate::{plan::STORM, services::OPERATOR, world::World};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How long the last deletions get.
const TIDYING: Duration = Duration::from_millis(300);
/// Longer than the grace that orphans get, and the listings on both sides of it.
const SWEEP: Duration = Duration::from_secs(400);

impl World {
    pub(super) fn plan_operator(&mut self) {
        for _ in 0..self.dice.pick(&[0, 4, 16]) {
            self.during_storm(Self::meddle);
        }
        if self.dice.percent(30) {
            self.during_storm(|world| world.install(world.workload.files.second.clone()));
        }
        self.at(STORM, |world| {
            // Events of a removed route wait for it to come back.
            if world.workload.files.last != world.workload.files.first
                || !Arc::ptr_eq(&world.workload.config, &world.workload.first)
            {
                world.install(world.workload.files.last.clone());
            }
            world.look();
        });
    }

    pub(super) fn install(&mut self, file: String) {
        trace!(self, "the config is now:\n{file}");
        self.reload(config::parse(&file));
    }

    fn reload(&mut self, config: Arc<Config>) {
        self.workload.config = config;
        for machine in 0..self.machines.len() {
            let pause = self.dice.millis(0..400);
            self.after(pause, move |world| {
                let Some((_, reloads)) = world.machines[machine].service.clone() else { return };
                let config = world.workload.config.clone();
                world.hand(machine, move || drop(reloads.send_replace(config)));
            });
        }
    }

    fn meddle(&mut self) {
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
        let command = match dice.within(0..13) {
            0 => Command::Pause(target),
            1 => Command::Resume(target),
            2 | 3 => Command::Cancel { id },
            4 => Command::Retry { key },
            5 => Command::Forget { key },
            6 => Command::Unlock { key, settlement },
            7 | 8 => Command::Replay(DeadFilter::default()),
            9 => Command::Drop(DeadFilter { route: Some("r0".into()), ..DeadFilter::default() }),
            10 => Command::ResetLimit { name: dice.pick(&["api", "account", "r0"]).into() },
            _ => Command::Group { group: GROUP.into(), command: dice.pick(&of_group) },
        };
        self.command(command);
    }

    /// Approves or rejects one of the events that await that.
    pub(super) fn decide(&mut self) {
        let (lanes, routes) = (self.check.state.lanes(), self.check.state.routes());
        let asked = lanes.marked().asked().iter().filter_map(|(seq, ())| lanes.event(*seq));
        let asked = asked.map(|it| (it.id.clone(), routes.name(it.route).clone()));
        let Some((id, route)) = self.dice.any(asked) else { return };
        let event = Awaiting { id, selection: Selection::of_route(route), seq: None };
        let verb = if self.dice.percent(80) { Command::Approve } else { Command::Reject };
        self.command(verb(event));
    }

    /// Makes a request as the command line would, and gives its result to `then`.
    fn request<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &mut self,
        request: impl FnOnce(Broker) -> F,
        then: impl FnOnce(&mut Self, T) + Send + 'static,
    ) {
        self.workload.pending += 1;
        let broker = self.workload.operator.clone().expect("the streams are set up");
        let (request, calls) = (request(broker), self.calls.clone());
        let answered = async move {
            let answer = request.await;
            calls.push(|world| {
                world.workload.pending -= 1;
                then(world, answer);
            });
        };
        self.hand(OPERATOR, || drop(tokio::spawn(answered)));
    }

    pub(super) fn command(&mut self, command: Command) {
        let asked = command.clone();
        let request = Request { command, author: Author::unknown(), run: 0 };
        self.request(
            async |broker| client::command(&broker, request).await,
            move |world, reply| {
                trace!(world, "{asked:?} is answered with {reply:?}");
                let is_replay = matches!(asked, Command::Replay(_)) && reply.is_ok();
                world.workload.replayed |= is_replay && world.now > world.calm_from;
            },
        );
    }

    fn look(&mut self) {
        if self.now > self.calm_from {
            self.check.keeps_moving(&self.broker, self.now - self.calm_from);
            // After lost writes, a spool can still bring work once the run has seemed to be over.
            let rests = self.workload.finishing && self.check.has_finished(&self.broker);
            if self.workload.pending == 0 && !rests {
                let status = async |broker| client::query(&broker, &Query::Status).await.ok();
                self.request(status, Self::follow_advice);
            }
        }
        self.after(LOOK_EVERY, Self::look);
    }

    fn follow_advice(&mut self, status: Option<Status>) {
        // A coordinator that has been replaced answers from its old state until it finds out.
        let leader = self.check.state.leadership().coordinator();
        let Some(status) = status.filter(|status| status.coordinator == *leader) else { return };
        if status.config != self.workload.config.rules.fingerprint() {
            // The last rules to be stored win, and a late copy of the old ones may be the last.
            return self.reload(self.workload.config.clone());
        }
        let keys = status.paused_keys.iter().cloned().map(Target::Key);
        let routes = status.routes.iter().filter(|route| route.paused);
        let paused = keys.chain(routes.map(|route| Target::Route(route.route.clone())));
        let mut commands = Vec::from_iter(paused.map(Command::Resume));
        for group in status.groups.iter().filter(|group| group.halted.is_some()) {
            let command = GroupCommand::Deploy(group.version.clone());
            commands.push(Command::Group { group: group.name.clone(), command });
        }
        // A letter whose replay has begun is not dropped, because it has to run.
        if status.dead > 0 && !self.check.state.dead_letters().has_replaying() {
            let verb = if self.workload.replayed { Command::Drop } else { Command::Replay };
            commands.push(verb(DeadFilter::default()));
        }
        if status.stalls.iter().any(|stall| stall.reason == "lost_ids") {
            commands.push(Command::ForgetLostIds {});
        }
        commands.into_iter().for_each(|command| self.command(command));
        if status.held + status.blocked > 0 {
            let query = Query::Keys { prefix: None, after: None, limit: PAGE_ROWS };
            self.request(
                async move |broker| client::query(&broker, &query).await.ok(),
                Self::unlock,
            );
        }
        let is_idle = self.workload.pending == 0 && status.waiting + status.running == 0;
        if is_idle && !self.workload.finishing && self.check.has_finished(&self.broker) {
            self.finish(status);
        }
    }

    fn unlock(&mut self, keys: Option<Page<KeyView>>) {
        for KeyView { key, events, .. } in keys.into_iter().flat_map(|page| page.rows) {
            let mut obstacles = events.iter().filter_map(|event| event.obstacle.as_ref());
            if obstacles.any(|obstacle| ["held", "blocked"].contains(&&*obstacle.kind)) {
                self.command(Command::Unlock { key, settlement: Settlement::Failed });
            }
        }
    }

    /// Ends the run, unless a request that was still on its way brings more work.
    fn finish(&mut self, status: Status) {
        let (admitted, lingers) = (self.check.admitted(), self.plan.lingers);
        self.workload.finishing = true;
        self.after(if lingers { SWEEP } else { TIDYING }, move |world| {
            world.workload.finishing = false;
            if world.check.admitted() == admitted && world.check.has_finished(&world.broker) {
                let may_have_orphans = world.workload.disturbed && !lingers;
                world.check.at_the_end(&world.broker, &status, may_have_orphans);
                world.finished = true;
            }
        });
    }
}

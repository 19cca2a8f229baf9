//! One check per promise.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Breach, History, Loss, Run, Violation, is_duplicate};
use crate::OutcomeKind;

/// For each id, its way in and its place among all that were sent.
type Places<'a> = HashMap<&'a str, (&'a str, usize)>;

#[derive(Default)]
struct Found(Vec<Violation>);

impl Found {
    fn add(&mut self, breach: Breach, detail: String) {
        self.0.push(Violation { breach, detail });
    }

    fn pair(&mut self, breach: Breach, earlier: &Run, later: &Run) {
        self.add(breach, format!("{earlier:?}\n    then {later:?}"));
    }
}

impl History {
    pub fn violations(&self) -> Vec<Violation> {
        let mut found = Found::default();
        self.none_lost(&mut found);
        let mut places = Places::new();
        for (place, sent) in self.sent.iter().enumerate() {
            places.entry(&sent.id).or_insert((&sent.way, place));
        }
        for runs in self.runs_by_key().values() {
            self.in_order(runs, &places, &mut found);
            self.apart_and_fenced(runs, &mut found);
            self.once(runs, &mut found);
        }
        found.0
    }

    fn runs_by_key(&self) -> BTreeMap<&str, Vec<&Run>> {
        let mut keys = BTreeMap::<&str, Vec<&Run>>::new();
        let mut stragglers = HashSet::new();
        for run in &self.runs {
            let runs = keys.entry(&run.key).or_default();
            let fenced_off = runs.last().is_some_and(|last| run.fence < last.fence)
                && self.losses.iter().enumerate().any(|(index, loss)| {
                    loss.frozen
                        && loss.from <= run.started
                        && loss.covers(run)
                        && stragglers.insert((index, &run.key))
                });
            if !fenced_off {
                runs.push(run);
            }
        }
        keys
    }

    fn none_lost(&self, found: &mut Found) {
        let ended: HashSet<&str> =
            self.outcomes.iter().filter(|o| !is_duplicate(o)).map(|o| &*o.id).collect();
        for sent in self.sent.iter().filter(|sent| !ended.contains(&*sent.id)) {
            found.add(Breach::Lost, format!("{} has no outcome", sent.id));
        }
        let succeeded: HashSet<(&str, &str)> =
            self.runs.iter().filter(|run| run.succeeded).map(|r| (&*r.route, &*r.id)).collect();
        let mut done = HashSet::new();
        for outcome in self.outcomes.iter().filter(|o| o.outcome == OutcomeKind::Done) {
            let (route, id) = (&*outcome.route, &*outcome.id);
            let observed = !self.unobserved_routes.iter().any(|other| other == route);
            if observed && !succeeded.contains(&(route, id)) {
                found.add(Breach::Lost, format!("{id} is done on {route}, but never succeeded"));
            }
            if !done.insert((route, id)) {
                found.add(Breach::Repeated, format!("{id} is done twice on {route}"));
            }
        }
    }

    /// Shared runs may overlap, and so may reach their target in any order.
    fn excludes(&self, one: &Run, other: &Run) -> bool {
        let shared = |run: &Run| self.shared_routes.contains(&run.route);
        one.seq == other.seq || !(shared(one) && shared(other))
    }

    fn in_order(&self, runs: &[&Run], places: &Places, found: &mut Found) {
        for pair in runs.windows(2) {
            if pair[1].seq < pair[0].seq && self.excludes(pair[0], pair[1]) {
                found.pair(Breach::OutOfOrder, pair[0], pair[1]);
            }
        }
        let mut latest = HashMap::new();
        for &run in runs {
            let Some(&(way, place)) = places.get(&*run.id) else { continue };
            if let Some((before, earlier)) = latest.insert(way, (place, run))
                && place < before
                && self.excludes(earlier, run)
            {
                found.pair(Breach::OutOfOrder, earlier, run);
            }
        }
    }

    fn apart_and_fenced(&self, runs: &[&Run], found: &mut Found) {
        let mut open: Vec<&Run> = Vec::new();
        for &run in runs {
            open.retain(|earlier| earlier.ended.is_none_or(|ended| ended > run.started));
            if let Some(earlier) = open.iter().find(|earlier| self.excludes(earlier, run)) {
                found.pair(Breach::Overlap, earlier, run);
            }
            open.push(run);
        }
        for pair in runs.windows(2) {
            if pair[1].fence <= pair[0].fence && self.excludes(pair[0], pair[1]) {
                found.pair(Breach::FenceDidNotGrow, pair[0], pair[1]);
            }
        }
    }

    fn once(&self, runs: &[&Run], found: &mut Found) {
        let mut previous = HashMap::<(&str, &str), &Run>::new();
        // A key has one exclusive run in flight, so a loss excuses one repeat of it.
        let mut used = HashSet::new();
        for &run in runs {
            let Some(earlier) = previous.insert((&run.route, &run.id), run) else { continue };
            let shared = self.shared_routes.contains(&run.route).then_some(run.seq);
            let mut excuses = self.losses.iter().enumerate().filter(|(_, loss)| {
                earlier.seq == run.seq && loss.covers(earlier) && loss.from <= run.started
            });
            if earlier.succeeded && !excuses.any(|(index, _)| used.insert((index, shared))) {
                found.pair(Breach::Repeated, earlier, run);
            }
        }
    }
}

impl Loss {
    fn covers(&self, run: &Run) -> bool {
        self.slot.is_none_or(|slot| slot == run.slot)
            && self.until.is_none_or(|until| run.started <= until)
    }
}

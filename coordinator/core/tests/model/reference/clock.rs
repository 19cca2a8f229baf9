//! A clock that was ahead is put right. No wait may then last longer than its rule says.

use keylane_model::Time;

use super::state::{Phase, Reference};

impl Reference {
    /// Whatever began in what is now the future begins now. The time that it has really waited may
    /// count as well.
    pub fn put_clock_back(&mut self, now: Time) {
        let by = std::mem::replace(&mut self.now, now).0 - now.0;
        let put_back = |earliest: &mut Time, latest: &mut Time| {
            (*earliest, *latest) = (Time(earliest.0 - by), now.min(*latest));
        };
        let mut moments = Vec::from_iter(self.dispatches.iter_mut().map(|own| &mut own.at));
        let pauses = self.breakers.values_mut().flat_map(|breaker| &mut breaker.pauses);
        moments.extend(pauses.map(|(since, _)| since));
        for job in &mut self.jobs {
            job.asked = job.asked.map(|since| since.min(now));
            if let Phase::Backoff { since, .. } = &mut job.phase {
                moments.push(since);
            }
        }
        self.open_parts.iter_mut().for_each(|(_, opened)| *opened = now.min(*opened));
        for event in &mut self.events {
            moments.push(&mut event.arrived);
            moments.extend(event.ended.as_mut().map(|ended| &mut ended.at));
            event.burst.iter_mut().for_each(|own| put_back(&mut own.earliest, &mut own.latest));
        }
        moments.into_iter().for_each(|own| put_back(&mut own.earliest, &mut own.time));
    }
}

//! A schedule. A tick's id is its time, so it runs once however many ingests send it.

use std::{iter::successors, time::Duration};

use croner::Cron;
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};
use keylane_model::{Body, Event, Time, header};
use keylane_service::{broker::BrokerError, clock::wall_clock};

use super::{context::BridgeContext, lease::Cursor};

/// The clock may be set, or the machine suspended, while we sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const MOST_COUNTED: usize = 10_000;

struct CronSchedule {
    cron: Cron,
    zone: TimeZone,
}

impl CronSchedule {
    fn new(schedule: &str, timezone: &str) -> Result<Self, String> {
        let cron = schedule.parse::<Cron>().map_err(|error| error.to_string())?;
        Ok(Self { cron, zone: TimeZone::get(timezone).map_err(|error| error.to_string())? })
    }

    fn zoned(&self, time: Time) -> ZonedDateTime {
        let seconds = time.since(Time(0)).as_secs() as i64;
        Timestamp::from_second(seconds)
            .unwrap_or(Timestamp::MAX)
            .to_zoned_datetime(self.zone.clone())
    }

    fn next_after(&self, time: Time) -> Option<Time> {
        let next = self.cron.find_next_occurrence(&self.zoned(time), false);
        next.ok().map(|tick| tick.timestamp().into())
    }

    /// The latest tick after `through` that is due, and the number of due ticks before it.
    fn due(&self, through: Time, now: Time) -> Option<(Time, u64)> {
        let ticks = successors(self.next_after(through), |&tick| self.next_after(tick));
        let come = ticks.take_while(|&tick| tick <= now).take(MOST_COUNTED + 1);
        let (missed, last) = come.enumerate().last()?;
        let latest = match missed {
            MOST_COUNTED => self.cron.find_previous_occurrence(&self.zoned(now), true).ok(),
            _ => None,
        };
        Some((latest.map_or(last, |tick| tick.timestamp().into()), missed as u64))
    }

    fn event(&self, source: &str, tick: Time, missed: u64) -> Event {
        let local = self.zoned(tick);
        let time = local.timestamp().display_with_offset(local.offset()).to_string();
        let body = serde_json::json!({ "time": time, "missed": missed }).to_string();
        Event {
            source: source.into(),
            id: format!("{source}@{}", local.timestamp()),
            headers: vec![(header::CONTENT_TYPE.into(), "application/json".into())],
            body: Body::Inline(body.into()),
            received: wall_clock(),
            ..Event::default()
        }
    }
}

pub(super) async fn run(
    context: &BridgeContext,
    schedule: &str,
    timezone: &str,
    ready: impl FnOnce(),
) -> Result<(), BrokerError> {
    let ticks = CronSchedule::new(schedule, timezone).map_err(BrokerError::Unusable)?;
    let cursor =
        |through| Cursor::Cron { schedule: schedule.into(), timezone: timezone.into(), through };
    // A new schedule has missed nothing.
    let mut through = match &*context.cursor.borrow() {
        Some(last @ Cursor::Cron { through, .. }) if *last == cursor(*through) => *through,
        _ => wall_clock(),
    };
    ready();
    loop {
        context.cursor.send_replace(Some(cursor(through)));
        let next = ticks.next_after(through).unwrap_or(Time(u64::MAX));
        while wall_clock() < next {
            let pause = tokio::time::sleep(next.since(wall_clock()).min(LONGEST_SLEEP));
            if context.stop.run_until_cancelled(pause).await.is_none() {
                return Ok(());
            }
        }
        if let Some((tick, missed)) = ticks.due(through, wall_clock()) {
            if missed > 0 {
                context.report_missed(missed, "ticks were missed; only the latest is sent");
            }
            context.accept(vec![ticks.event(&context.source, tick, missed)]).await;
            through = tick;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> Time {
        time.parse::<Timestamp>().unwrap().into()
    }

    fn next_three(schedule: &str, after: &str) -> [Time; 3] {
        let (berlin, mut time) = (CronSchedule::new(schedule, "Europe/Berlin").unwrap(), at(after));
        [(); 3].map(|()| {
            time = berlin.next_after(time).unwrap();
            time
        })
    }

    #[test]
    fn a_time_of_day_comes_once_on_each_day_that_the_clocks_change() {
        assert_eq!(
            next_three("30 2 * * *", "2026-03-28T00:00+01"),
            ["2026-03-28T02:30+01", "2026-03-29T03:00+02", "2026-03-30T02:30+02"].map(at)
        );
        assert_eq!(
            next_three("30 2 * * *", "2026-10-24T00:00+02"),
            ["2026-10-24T02:30+02", "2026-10-25T02:30+02", "2026-10-26T02:30+01"].map(at)
        );
    }

    #[test]
    fn an_interval_keeps_its_pace_through_a_repeated_hour() {
        assert_eq!(
            next_three("0 * * * *", "2026-10-25T01:30+02"),
            ["2026-10-25T02:00+02", "2026-10-25T02:00+01", "2026-10-25T03:00+01"].map(at)
        );
    }

    #[test]
    fn of_missed_ticks_only_the_latest_is_due() {
        let hourly = CronSchedule::new("0 * * * *", "UTC").unwrap();
        let due = |now| hourly.due(at("2026-01-01T01:00Z"), at(now));
        assert_eq!(due("2026-01-01T01:59:59.9Z"), None);
        assert_eq!(due("2026-01-01T02:00Z"), Some((at("2026-01-01T02:00Z"), 0)));
        assert_eq!(due("2026-01-01T05:10Z"), Some((at("2026-01-01T05:00Z"), 3)));
        assert_eq!(due("2036-01-01T05:10Z"), Some((at("2036-01-01T05:00Z"), 10_000)));
    }
}

//! A schedule. A tick's id is its time, so it runs once however many ingests send it.

use std::{iter::successors, time::Duration};

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule},
};
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};
use keylane_config::{Bridge, Config};
use keylane_model::{Body, Event, Time, header, view::ScheduleView};
use keylane_service::{broker::BrokerError, clock::wall_clock};

use super::{context::BridgeContext, lease::Cursor};

/// The clock may be set, or the machine suspended, while we sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const MOST_COUNTED: usize = 10_000;
/// How many schedules an ingest tells `status` of.
const MOST_ANNOUNCED: usize = 200;
/// A clock that moves by more than this between two looks has been set.
const CLOCK_JUMP: Duration = Duration::from_secs(3);

/// How far a schedule has got, on a clock that may be wrong for a while.
struct SchedulePosition {
    /// No tick up to this time is due any more.
    through: Time,
    /// What `through` was when the clock went back. It counts again if the clock jumps past it.
    set_aside: Option<Time>,
    last_look: Time,
}

impl SchedulePosition {
    /// If the clock is well behind `through`, goes on from the clock, and returns the difference.
    /// Nothing says which of the two is wrong, but a tick that is sent again is only a duplicate,
    /// while waiting for `through` could stop the schedule for good.
    fn follow_clock(&mut self, now: Time) -> Option<Duration> {
        let jumped = now.since(std::mem::replace(&mut self.last_look, now)) > CLOCK_JUMP;
        if let Some(former) = self.set_aside.take_if(|former| jumped && *former <= now) {
            self.through = self.through.max(former);
        }
        let ahead = Some(self.through.since(now)).filter(|ahead| *ahead > CLOCK_JUMP)?;
        self.set_aside = Some(std::mem::replace(&mut self.through, now));
        Some(ahead)
    }
}

struct CronSchedule {
    cron: Cron,
    zone: TimeZone,
}

/// Whether each of its times comes once on a day when the clocks change. As in Debian's cron, that
/// is so unless its minute or hour begins with `*`.
fn names_times_of_day(schedule: &str) -> bool {
    match Vec::from_iter(schedule.split_whitespace())[..] {
        [minute, hour, _, _, _] | [_, minute, hour, _, _, _, ..] => {
            !minute.starts_with(['*', '?']) && !hour.starts_with(['*', '?'])
        }
        _ => !schedule.trim().eq_ignore_ascii_case("@hourly"),
    }
}

impl CronSchedule {
    fn new(schedule: &str, timezone: &str) -> Result<Self, String> {
        let rule = match names_times_of_day(schedule) {
            true => FixedTimeRule::All,
            false => FixedTimeRule::SingleValue,
        };
        let parser = CronParser::builder().fixed_time_rule(rule).build();
        let cron = parser.parse(schedule).map_err(|error| error.to_string())?;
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

/// Each of the config's schedules, with its first tick after `now`.
pub(crate) fn schedules(config: &Config, now: Time) -> Vec<ScheduleView> {
    let views = config.sources.iter().filter_map(|(source, own)| {
        let Some(Bridge::Cron { schedule, timezone }) = &own.bridge else { return None };
        Some(ScheduleView {
            source: source.clone(),
            cron: schedule.clone(),
            timezone: timezone.clone(),
            next: CronSchedule::new(schedule, timezone).ok()?.next_after(now),
        })
    });
    views.take(MOST_ANNOUNCED).collect()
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
    let through = match &*context.cursor.borrow() {
        Some(last @ Cursor::Cron { through, .. }) if *last == cursor(*through) => *through,
        _ => wall_clock(),
    };
    let mut position = SchedulePosition { through, set_aside: None, last_look: wall_clock() };
    ready();
    loop {
        let reached = Some(cursor(position.through));
        if *context.cursor.borrow() != reached {
            context.cursor.send_replace(reached);
        }
        if context.stop.run_until_cancelled(context.gate.opened()).await.is_none() {
            return Ok(());
        }
        let now = wall_clock();
        if let Some(ahead) = position.follow_clock(now) {
            let by = humantime::format_duration(Duration::from_secs(ahead.as_secs()));
            tracing::warn!(%by, "the schedule was ahead of the clock, and goes on from now");
        } else if let Some((tick, missed)) = ticks.due(position.through, now) {
            if missed > 0 {
                context.report_missed(missed, "ticks were missed; only the latest is sent");
            }
            context.accept(vec![ticks.event(&context.source, tick, missed)]).await;
            position.through = tick;
        } else {
            let next = ticks.next_after(position.through).unwrap_or(Time(u64::MAX));
            let pause = tokio::time::sleep(next.since(now).min(LONGEST_SLEEP));
            context.stop.run_until_cancelled(pause).await;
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
    fn lists_ranges_and_steps_name_times_of_day_unless_they_begin_with_a_star() {
        let spring = [
            ("30 2,14 * * *", ["29T03:00+02", "29T14:30+02", "30T02:30+02"]),
            ("0 30 2-3 * * *", ["29T03:00+02", "29T03:30+02", "30T02:30+02"]),
            ("15 2-23/12 * * *", ["29T03:00+02", "29T14:15+02", "30T02:15+02"]),
            ("0,30 2,3 * * *", ["29T03:00+02", "29T03:30+02", "30T02:00+02"]),
            ("30 */2 * * *", ["29T04:30+02", "29T06:30+02", "29T08:30+02"]),
            ("*/30 2 * * *", ["30T02:00+02", "30T02:30+02", "31T02:00+02"]),
        ];
        let autumn = [
            ("30 2,14 * * *", ["25T02:30+02", "25T14:30+01", "26T02:30+01"]),
            ("0,30 2 * * *", ["25T02:00+02", "25T02:30+02", "26T02:00+01"]),
            ("0 0-23 * * *", ["25T02:00+02", "25T03:00+01", "25T04:00+01"]),
            ("30 */2 * * *", ["25T02:30+02", "25T02:30+01", "25T04:30+01"]),
            ("0 */30 2 * * *", ["25T02:00+02", "25T02:30+02", "25T02:00+01"]),
            ("@hourly", ["25T02:00+02", "25T02:00+01", "25T03:00+01"]),
        ];
        for (month, after, cases) in [("03", "29T01:45+01", spring), ("10", "25T01:45+02", autumn)]
        {
            for (schedule, due) in cases {
                let due = due.map(|time| at(&format!("2026-{month}-{time}")));
                assert_eq!(
                    next_three(schedule, &format!("2026-{month}-{after}")),
                    due,
                    "{schedule}"
                );
            }
        }
    }

    #[test]
    fn a_holder_that_starts_in_the_repeated_hour_repeats_no_time_of_day() {
        let schedule = CronSchedule::new("30 1,13 * * *", "America/New_York").unwrap();
        let next = schedule.next_after(at("2026-11-01T01:10-05"));
        assert_eq!(next, Some(at("2026-11-01T13:30-05")));
    }

    #[test]
    fn an_interval_keeps_its_pace_through_a_repeated_hour() {
        assert_eq!(
            next_three("0 * * * *", "2026-10-25T01:30+02"),
            ["2026-10-25T02:00+02", "2026-10-25T02:00+01", "2026-10-25T03:00+01"].map(at)
        );
    }

    #[test]
    fn a_wrong_clock_neither_stops_the_schedule_nor_repeats_its_last_tick() {
        let weekly = CronSchedule::new("0 0 * * 1", "UTC").unwrap();
        let sent = |looks: [&str; 4]| {
            let (through, last_look) = (at("2026-01-05T00:00Z"), at("2026-01-06T00:00Z"));
            let mut position = SchedulePosition { through, set_aside: None, last_look };
            looks.map(at).map(|now| {
                position.follow_clock(now);
                let (tick, _) = weekly.due(position.through, now)?;
                position.through = tick;
                Some(tick)
            })
        };
        let (right, next) = ("2026-01-06T00:00:03Z", "2026-01-12T00:00Z");
        assert_eq!(
            sent(["2027-01-06T00:00Z", right, right, next]),
            [Some(at("2027-01-04T00:00Z")), None, None, Some(at(next))]
        );
        assert_eq!(
            sent(["2025-01-06T00:00Z", right, right, next]),
            [None, None, None, Some(at(next))]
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

//! Chooses which segments to merge. Each id costs a filter's test for each segment, so they must
//! stay few, and each merge writes its entries again, so those must be few too.

use super::segment::Segment;

/// Segments of about one size are merged this many at a time.
const FAN_IN: usize = 4;
/// With more than this, the smallest two neighbours are merged whatever their sizes.
const MANY: usize = 24;

pub struct Bounds {
    pub room: u64,
    pub largest: u64,
    pub horizon: u64,
}

/// The neighbours to merge next. A single one is written again without what has expired.
pub fn next(
    segments: &[Segment],
    bounds: Bounds,
    is_readable: impl Fn(&Segment) -> bool,
) -> Option<&[Segment]> {
    let bytes = |run: &[Segment]| run.iter().map(|segment| segment.bytes).sum::<u64>();
    let runs = |len| segments.windows(len).filter(|run| run.iter().all(&is_readable));
    let fitting = |len| runs(len).filter(|run| bytes(run) <= bounds.largest);
    let is_even = |run: &&[Segment]| {
        let sizes = || run.iter().map(|segment| segment.bytes);
        sizes().max() <= sizes().min().map(|least| 3 * least)
    };
    let crowded = || fitting(2).filter(|_| segments.len() > MANY).min_by_key(|run| bytes(run));
    let is_pressed = bytes(segments) > bounds.room / 2;
    let thinned = || fitting(1).find(|run| is_pressed && run[0].median < bounds.horizon);
    fitting(FAN_IN).find(is_even).or_else(crowded).or_else(thinned)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds segments of these sizes, and returns the most that were left after any merge, and how
    /// often each byte was written again.
    fn grow(sizes: impl Iterator<Item = u64>, room: u64) -> (usize, u64) {
        let (mut segments, mut most, mut added, mut written) = (Vec::new(), 0, 0, 0);
        for (bytes, name) in sizes.zip(0..) {
            segments.push(Segment { name, bytes, ..Segment::default() });
            added += bytes;
            while let Some(run) =
                next(&segments, Bounds { room, largest: room / 7, horizon: 0 }, |_| true)
            {
                let merged = Segment { bytes: run.iter().map(|it| it.bytes).sum(), ..run[0] };
                let start = segments.iter().position(|it| it.name == merged.name).unwrap();
                segments.splice(start..start + run.len(), [merged]);
                written += merged.bytes;
            }
            most = most.max(segments.len());
        }
        (most, written / added)
    }

    #[test]
    fn segments_stay_few_and_each_is_written_a_few_times() {
        let even = grow(std::iter::repeat_n(100, 5000), 500_000);
        let uneven = grow((0..5000).map(|n| [100, 1, 30, 400, 7][n % 5]), 540_000);
        assert!(even.0 <= MANY && uneven.0 <= MANY, "{even:?} {uneven:?}");
        assert!(even.1 <= 8 && uneven.1 <= 16, "{even:?} {uneven:?}");
    }

    #[test]
    fn a_half_expired_segment_is_written_again_only_when_room_is_short() {
        let segments = [Segment { bytes: 60, median: 5, ..Segment::default() }];
        let merges =
            |room, horizon| next(&segments, Bounds { room, largest: 60, horizon }, |_| true);
        assert_eq!(
            [merges(100, 5), merges(200, 6), merges(100, 6)],
            [None, None, Some(&segments[..])]
        );
    }
}

//! Suggests the source that a sender may have meant, at a cost that does not grow with their number.

use keylane_model::Text;

/// How many names on either side of the misspelt one are compared with it, in each order.
const NEIGHBOURS: usize = 4;
/// Up to this many names, all are compared.
const FEW: usize = 4 * NEIGHBOURS;
const MOST_EDITS: usize = 2;

/// A slip leaves the start or the end of a name as it was. So the name is usually close by in
/// alphabetical order, read either forwards or backwards.
#[derive(Debug)]
pub(crate) struct Spelling {
    forwards: Vec<Text>,
    backwards: Vec<Text>,
}

impl Spelling {
    pub fn new(names: impl Iterator<Item = Text>) -> Self {
        let mut forwards = Vec::from_iter(names);
        forwards.sort();
        let mut backwards = forwards.clone();
        backwards.sort_by(|a, b| a.bytes().rev().cmp(b.bytes().rev()));
        Self { forwards, backwards }
    }

    pub fn nearest(&self, name: &str) -> Option<&Text> {
        let close = self.candidates(name).filter(|own| own.len().abs_diff(name.len()) <= 8);
        let (edits, nearest) = close.map(|own| (strsim::osa_distance(name, own), own)).min()?;
        (edits <= MOST_EDITS).then_some(nearest)
    }

    fn candidates(&self, name: &str) -> impl Iterator<Item = &Text> + use<'_> {
        if self.forwards.len() <= FEW {
            return self.forwards.iter().chain(&[]);
        }
        let around =
            |at: usize| at.saturating_sub(NEIGHBOURS)..self.forwards.len().min(at + NEIGHBOURS);
        let by_start = self.forwards.partition_point(|own| &**own < name);
        let by_end = self.backwards.partition_point(|own| own.bytes().rev().lt(name.bytes().rev()));
        self.forwards[around(by_start)].iter().chain(&self.backwards[around(by_end)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_is_found_among_many_names_by_comparing_few() {
        let numbered = (0..20_000).map(|number| Text::from(format!("service-{number}")));
        let spelling = Spelling::new(numbered.chain(["github".into(), "payments".into()]));
        for (slip, meant) in [
            ("githbu", Some("github")),
            ("zithub", Some("github")),
            ("pyaments", Some("payments")),
            ("service-12345x", Some("service-12345")),
            ("ervice-777", Some("service-777")),
            ("nowhere", None),
        ] {
            assert_eq!(spelling.nearest(slip).map(|own| &**own), meant, "{slip}");
            assert!(spelling.candidates(slip).count() <= FEW);
        }
    }
}

//! A header of the form `kind; name=value; name="value"`.

pub(super) struct Media<'a> {
    kind: &'a str,
    parameters: &'a str,
}

impl<'a> Media<'a> {
    pub fn parse(header: &'a str) -> Self {
        let (kind, parameters) = header.split_once(';').unwrap_or((header, ""));
        Self { kind: kind.trim(), parameters }
    }

    pub fn is(&self, kind: &str) -> bool {
        self.kind.eq_ignore_ascii_case(kind)
    }

    pub fn kind_and_subtype(&self) -> Option<(&'a str, &'a str)> {
        self.kind.split_once('/')
    }

    pub fn is_json(&self) -> bool {
        self.kind.rsplit(['/', '+']).next().is_some_and(|last| last.eq_ignore_ascii_case("json"))
    }

    pub fn parameter(&self, wanted: &str) -> Option<&'a str> {
        let mut rest = self.parameters;
        loop {
            let (name, after) = rest.split_once('=')?;
            let after = after.trim_start();
            let value;
            (value, rest) = match after.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
                None => {
                    let (value, rest) = after.split_once(';').unwrap_or((after, ""));
                    (value.trim_end(), rest)
                }
            };
            if name.rsplit(';').next()?.trim().eq_ignore_ascii_case(wanted) {
                return Some(value);
            }
        }
    }
}

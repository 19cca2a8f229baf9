//! Stops a sender's value from changing the structure of a URL, a subject or a header.
//!
//! For URLs and subjects, a template prints each value behind a mark that gives its length. So
//! the config's own text can be told from a value afterwards, whatever the value holds.

use keylane_model::text::head;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use crate::budget::charge_bytes;

/// What a template's output is used as.
#[derive(Clone, Copy, Debug)]
pub(super) enum Destination {
    Text,
    Url,
    Subject,
    Header,
}

pub(super) const MARK: char = '\0';
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The broker drops a client whose protocol line, which holds the subject, passes 4 KiB.
const SUBJECT_BYTES: usize = 3 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    /// Text of the template itself.
    Written,
    Value,
    /// A value that went through `urlencode` or `safe`.
    Escaped,
}

pub(super) fn mark(value: &str, escaped: bool) -> String {
    format!("{MARK}{}{MARK}{}{value}", value.len(), if escaped { 'e' } else { 'v' })
}

fn pieces(mut marked: &str) -> impl Iterator<Item = (Piece, &str)> {
    std::iter::from_fn(move || {
        let text;
        let Some(rest) = marked.strip_prefix(MARK) else {
            (text, marked) = marked.split_at(marked.find(MARK).unwrap_or(marked.len()));
            return (!text.is_empty()).then_some((Piece::Written, text));
        };
        let (length, rest) = rest.split_once(MARK)?;
        let (kind, rest) = rest.split_at_checked(1)?;
        (text, marked) = rest.split_at_checked(length.parse().ok()?)?;
        Some((if kind == "e" { Piece::Escaped } else { Piece::Value }, text))
    })
}

pub(super) fn check_literal(destination: Destination, text: &str) -> Result<(), String> {
    match destination {
        Destination::Text => Ok(()),
        Destination::Url => parse_url(text).map(drop),
        Destination::Subject => check_subject(text),
        Destination::Header => check_header(text),
    }
}

/// Checks and escapes what a template printed, as its destination requires.
pub(super) fn finish(destination: Destination, output: String) -> Result<String, String> {
    match destination {
        Destination::Text => Ok(output),
        Destination::Url => url(&output),
        Destination::Subject => subject(&output),
        Destination::Header => check_header(&output).map(|()| output),
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum UrlPart {
    Scheme,
    Host,
    Path,
    /// The query or the fragment.
    Query,
}

impl UrlPart {
    /// The part that follows the character `c`, which has just been appended to `url`.
    fn after(self, c: char, url: &str) -> Self {
        match (self, c) {
            (Self::Scheme, '/') if url.ends_with("://") => Self::Host,
            (Self::Host, '/' | '\\') => Self::Path,
            (Self::Host | Self::Path, '?' | '#') => Self::Query,
            _ => self,
        }
    }
}

fn url(marked: &str) -> Result<String, String> {
    charge_bytes(marked.len(), 2);
    let mut url = String::new();
    let mut part = UrlPart::Scheme;
    // Where the path's last segment starts, and whether a value is part of it.
    let (mut segment, mut has_value) = (0, false);
    for (piece, text) in pieces(marked) {
        let is_value = piece != Piece::Written;
        let starts_url = is_value && url.is_empty();
        let in_host = |c: char| c.is_alphanumeric() || "-._:[]".contains(c);
        let encoded;
        let text = match part {
            _ if !is_value || starts_url => text,
            UrlPart::Scheme | UrlPart::Host if !text.chars().all(in_host) => {
                return Err(format!("the value {:?} cannot be part of a host", head(text, 80)));
            }
            UrlPart::Scheme | UrlPart::Host => text,
            UrlPart::Path | UrlPart::Query if piece == Piece::Escaped => text,
            UrlPart::Path | UrlPart::Query => {
                encoded = utf8_percent_encode(text, RESERVED).to_string();
                &encoded
            }
        };
        has_value |= is_value && !starts_url;
        for c in text.chars() {
            if part == UrlPart::Path && has_value && "/\\?#".contains(c) {
                check_segment(&url[segment..])?;
            }
            url.push(c);
            part = part.after(c, &url);
            if "/\\".contains(c) {
                (segment, has_value) = (url.len(), is_value && !starts_url);
            }
        }
    }
    if part == UrlPart::Path && has_value {
        check_segment(&url[segment..])?;
    }
    parse_url(&url).map(|()| url)
}

/// Refuses a segment that would lead to another resource, as an empty one does in `/users/`.
/// Escaping the dots would not help, because clients and servers resolve `%2e%2e` too.
fn check_segment(segment: &str) -> Result<(), String> {
    match segment.to_ascii_lowercase().replace("%2e", ".").as_str() {
        "" | "." | ".." => Err(format!(
            "a value makes the path segment {segment:?}, which would \
                                        lead to another resource; filter such events with `when`"
        )),
        _ => Ok(()),
    }
}

fn parse_url(url: &str) -> Result<(), String> {
    // The text is not quoted: a URL may hold a token.
    let refuse = |why: &str| Err(format!("it is no http:// or https:// URL ({why})"));
    let Some((scheme, rest)) = url.split_once("://") else {
        return refuse("it has no scheme");
    };
    match Url::parse(url) {
        Err(error) => refuse(&error.to_string()),
        // The parser would take the path's first segment for the host.
        Ok(_) if rest.starts_with(['/', '\\']) => refuse("empty host"),
        Ok(_) if url.contains(char::is_control) => refuse("it holds a control character"),
        Ok(_) if ["http", "https"].contains(&&*scheme.to_ascii_lowercase()) => Ok(()),
        Ok(_) => refuse("it has another scheme"),
    }
}

fn subject(marked: &str) -> Result<String, String> {
    let mut subject = String::new();
    for (piece, text) in pieces(marked) {
        if piece != Piece::Written && subject.is_empty() && text.starts_with('$') {
            return Err("a value cannot lead into the broker's own `$` subjects".into());
        }
        subject.push_str(text);
    }
    check_subject(&subject).map(|()| subject)
}

fn check_subject(subject: &str) -> Result<(), String> {
    let why = if subject.len() > SUBJECT_BYTES {
        "is longer than 3 KiB"
    } else if subject.contains(|c: char| c.is_whitespace() || c.is_control()) {
        "holds a space or a line break"
    } else if subject.split('.').any(|token| token == "*" || token == ">") {
        "holds a wildcard"
    } else if subject.split('.').any(str::is_empty) {
        "has an empty token"
    } else {
        return Ok(());
    };
    Err(format!("the subject {:?} {why}; keep such text in a header", head(subject, 120)))
}

fn check_header(value: &str) -> Result<(), String> {
    if value.contains(|c: char| c.is_ascii_control() && c != '\t') {
        return Err(
            "a header cannot hold a line break or control character; add `| urlencode`".into()
        );
    }
    Ok(())
}

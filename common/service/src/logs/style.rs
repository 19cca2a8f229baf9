//! Text with colours, as data. This is public JSON.

use std::fmt::Write;

use keylane_model::codec::is_default;
use schemars::JsonSchema;
use serde::Serialize;

/// Text in one style. It holds no control character but line feeds and tabs.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Span {
    pub text: String,
    #[serde(flatten)]
    pub style: Style,
}

impl Span {
    /// Adds text to the last span if that has the same style.
    pub fn append(spans: &mut Vec<Self>, text: &str, style: Style) {
        match spans.last_mut() {
            _ if text.is_empty() => {}
            Some(last) if last.style == style => last.text.push_str(text),
            _ => spans.push(Self { text: text.into(), style }),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Style {
    #[serde(skip_serializing_if = "is_default")]
    pub fg: Option<Color>,
    #[serde(skip_serializing_if = "is_default")]
    pub bg: Option<Color>,
    #[serde(skip_serializing_if = "is_default")]
    pub bold: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub dim: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub italic: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub underline: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Color {
    /// In a terminal's palette of 256, whose first 16 are the usual colours and their bright forms.
    Indexed(u8),
    Rgb([u8; 3]),
}

impl Style {
    /// The escape sequence that sets this style, whichever came before.
    pub fn escape(self) -> String {
        let mut escape = String::from("\x1b[0");
        let effects = [self.bold, self.dim, self.italic, self.underline];
        for (is_on, code) in effects.into_iter().zip([";1", ";2", ";3", ";4"]) {
            escape += if is_on { code } else { "" };
        }
        for (color, base) in [(self.fg, 30), (self.bg, 40)] {
            let _ = match color {
                None => Ok(()),
                Some(Color::Indexed(index @ ..8)) => write!(escape, ";{}", base + index),
                Some(Color::Indexed(index @ ..16)) => write!(escape, ";{}", base + 52 + index),
                Some(Color::Indexed(index)) => write!(escape, ";{};5;{index}", base + 8),
                Some(Color::Rgb([r, g, b])) => write!(escape, ";{};2;{r};{g};{b}", base + 8),
            };
        }
        escape + "m"
    }

    /// Applies what stands between `ESC [` and `m`. Effects that blink or hide text are left out.
    pub(super) fn apply(&mut self, parameters: &str) {
        let mut parameters = parameters.split(';');
        while let Some(parameter) = parameters.next() {
            let (code, details) = parameter.split_once(':').unwrap_or((parameter, ""));
            let mut color = || match Vec::from_iter(details.split(':'))[..] {
                [""] => extended(&mut parameters),
                // The field after the 2 names a colour space.
                ["2", _, r, g, b, ..] => extended(&mut ["2", r, g, b].into_iter()),
                ref details => extended(&mut details.iter().copied()),
            };
            match number(code) {
                Some(0) => *self = Self::default(),
                Some(1) => self.bold = true,
                Some(2) => self.dim = true,
                Some(3) => self.italic = true,
                Some(4) => self.underline = details != "0",
                Some(22) => (self.bold, self.dim) = (false, false),
                Some(23) => self.italic = false,
                Some(24) => self.underline = false,
                Some(code @ 30..=37) => self.fg = Some(Color::Indexed(code - 30)),
                Some(38) => self.fg = color(),
                Some(39) => self.fg = None,
                Some(code @ 40..=47) => self.bg = Some(Color::Indexed(code - 40)),
                Some(48) => self.bg = color(),
                Some(49) => self.bg = None,
                // The colour of an underline is not kept, but its numbers are no codes either.
                Some(58) => _ = color(),
                Some(code @ 90..=97) => self.fg = Some(Color::Indexed(code - 82)),
                Some(code @ 100..=107) => self.bg = Some(Color::Indexed(code - 92)),
                Some(_) | None => {}
            }
        }
    }
}

fn number(text: &str) -> Option<u8> {
    if text.is_empty() { Some(0) } else { text.parse().ok() }
}

fn extended<'a>(fields: &mut impl Iterator<Item = &'a str>) -> Option<Color> {
    let mut next = || number(fields.next()?);
    match next()? {
        5 => next().map(Color::Indexed),
        2 => {
            let [r, g, b] = [next(), next(), next()];
            Some(Color::Rgb([r?, g?, b?]))
        }
        _ => None,
    }
}

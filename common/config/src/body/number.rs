//! Numbers that keep every digit.

use std::{cmp::Ordering, fmt, sync::Arc};

use minijinja::{
    Value,
    value::{Object, ObjectRepr},
};

use crate::budget::charge;

/// A JSON number that no machine type would print as it was written, such as `1.10`.
#[derive(Debug)]
pub(crate) struct Digits(Box<str>);

impl Digits {
    /// `written` is a valid JSON number.
    pub(super) fn value(written: &str) -> Value {
        let native = match written.parse::<i128>() {
            Ok(_) if written == "-0" => None,
            Ok(whole) => Some(i64::try_from(whole).map_or(Value::from(whole), Value::from)),
            Err(_) if written.len() > 20 || written.contains(['e', 'E']) => None,
            Err(_) => {
                charge(3);
                written.parse::<f64>().ok().map(Value::from).filter(|f| f.to_string() == written)
            }
        };
        native.unwrap_or_else(|| Value::from_object(Self(written.into())))
    }

    pub fn of(value: &Value) -> Option<&str> {
        value.downcast_object_ref::<Self>().map(|digits| &*digits.0)
    }

    /// Converts [`Digits`] to a float, for arithmetic. Any other value is returned as it is.
    pub fn rounded(value: &Value) -> Value {
        let float = Self::of(value).and_then(|digits| digits.parse::<f64>().ok());
        float.map_or_else(|| value.clone(), Value::from)
    }
}

impl Object for Digits {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        Decimal::parse(&self.0).is_some_and(|number| number.sign != 0)
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An exact number: `sign * 0.digits * 10^exponent`, without zeros at either end of `digits`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Decimal {
    sign: i8,
    exponent: i64,
    digits: String,
}

impl Decimal {
    /// Reads `-1.5e3`, `+2` or `007`, with any space around it.
    pub fn parse(text: &str) -> Option<Self> {
        charge(2 + text.len() as u64 / 16);
        let text = text.trim();
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let exponent = i64::from(exponent.parse::<i32>().ok()?);
        let all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let significant = all.trim_start_matches('0');
        if significant.is_empty() {
            return Some(Self { sign: 0, exponent: 0, digits: String::new() });
        }
        Some(Self {
            sign: if text.starts_with('-') { -1 } else { 1 },
            exponent: exponent + significant.len() as i64 - fraction.len() as i64,
            digits: significant.trim_end_matches('0').into(),
        })
    }

    /// A number of any kind, or text that is one.
    pub fn of(value: &Value) -> Option<Self> {
        match Digits::of(value).or(value.as_str()) {
            Some(text) => Self::parse(text),
            None if value.is_number() => Self::parse(&value.to_string()),
            None => None,
        }
    }

    pub fn is_whole(&self) -> bool {
        self.exponent >= self.digits.len() as i64
    }

    /// The whole part of the number times `10^places`, if that fits.
    pub fn scaled(&self, places: i64) -> Option<i128> {
        if self.sign == 0 {
            return Some(0);
        }
        let length = usize::try_from(self.exponent + places).unwrap_or(0);
        let mut digits = self.digits.bytes().chain(std::iter::repeat(b'0')).take(length);
        digits.try_fold(0i128, |sum, digit| {
            sum.checked_mul(10)?.checked_add(i128::from(digit - b'0') * i128::from(self.sign))
        })
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign.cmp(&other.sign).then(if self.sign < 0 { size.reverse() } else { size })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

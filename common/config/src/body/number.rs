//! Numbers that keep every digit.

use std::{cmp::Ordering, fmt, sync::Arc};

use minijinja::{
    Value,
    value::{Object, ObjectRepr},
};

use crate::budget::charge;

/// A JSON number that no machine type would print as it was written, such as `1.10`.
pub(crate) struct Digits {
    written: Box<str>,
    nearest: f64,
}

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
        native.unwrap_or_else(|| {
            charge(1 + written.len() as u64 / 16);
            let nearest = written.parse().unwrap_or(f64::NAN);
            Value::from_object(Self { written: written.into(), nearest })
        })
    }

    pub fn of(value: &Value) -> Option<&str> {
        value.downcast_object_ref::<Self>().map(|digits| &*digits.written)
    }

    /// Converts [`Digits`] to a float, for arithmetic. Any other value is returned as it is.
    pub fn rounded(value: &Value) -> Value {
        match value.downcast_object_ref::<Self>() {
            Some(digits) if &*digits.written == "-0" => Value::from(0),
            Some(digits) => Value::from(digits.nearest),
            None => value.clone(),
        }
    }

    /// [`Self::rounded`], unless that would change the number.
    pub fn shortest(value: &Value) -> Value {
        let rounded = Self::rounded(value);
        let is_exact = Self::of(value).is_none() || Decimal::of(value) == Decimal::of(&rounded);
        if is_exact { rounded } else { value.clone() }
    }

    /// For a count or an index: a whole number becomes an integer, however it was written.
    pub fn counted(value: &Value) -> Value {
        if value.is_integer() || !is_number(value) {
            return value.clone();
        }
        match Decimal::of(value).filter(Decimal::is_whole).and_then(|number| number.scaled(0)) {
            Some(whole) => i64::try_from(whole).map_or(Value::from(whole), Value::from),
            None => Self::rounded(value),
        }
    }

    /// Orders two numbers exactly, and reads their digits only if floats cannot tell them apart.
    pub fn compare(left: &Value, right: &Value) -> Ordering {
        if Self::of(left).is_none() && Self::of(right).is_none() {
            return left.cmp(right);
        }
        let nearest = |side| f64::try_from(Self::rounded(side)).ok();
        match nearest(left).zip(nearest(right)).and_then(|(left, right)| left.partial_cmp(&right)) {
            Some(Ordering::Equal) if Self::of(left) == Self::of(right) => Ordering::Equal,
            Some(Ordering::Equal) | None => match Decimal::of(left).zip(Decimal::of(right)) {
                Some((left, right)) => left.cmp(&right),
                None => Self::rounded(left).cmp(&Self::rounded(right)),
            },
            Some(order) => order,
        }
    }
}

pub(crate) fn is_number(value: &Value) -> bool {
    value.is_number() || Digits::of(value).is_some()
}

impl fmt::Debug for Digits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

impl Object for Digits {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        Decimal::parse(&self.written).is_some_and(|number| number.sign != 0)
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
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

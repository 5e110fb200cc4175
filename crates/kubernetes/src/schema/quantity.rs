//! Amounts such as `100m` and `1.5Gi`: exact to a billionth, compared by value, and printed as Kubernetes prints them.

mod text;

use std::cmp::Ordering;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Neg, Sub, SubAssign};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as ApiQuantity;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
pub use text::QuantityError;
use text::Spelling;

/// How many significant digits are kept. Two such numbers add up within an `i128`.
const PRECISION: u32 = 37;

/// The family of suffixes in which a quantity is printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QuantityFormat {
    /// `m`, `k`, `M`...
    #[default]
    Decimal,
    /// `Ki`, `Mi`...
    Binary,
    /// `e3`, `e-6`...
    Exponent,
}

/// `digits` times ten to the power of `exponent`. The default is zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    /// Has no trailing zeros, so that a value has one representation.
    digits: i128,
    exponent: i64,
    format: QuantityFormat,
    spelling: Option<Spelling>,
}

impl Quantity {
    pub const ZERO: Self = Self { digits: 0, exponent: 0, format: QuantityFormat::Decimal, spelling: None };

    pub fn new(value: i64, format: QuantityFormat) -> Self {
        Self::scaled(value.into(), 0, format)
    }

    pub fn from_milli(thousandths: i64, format: QuantityFormat) -> Self {
        Self::scaled(thousandths.into(), -3, format)
    }

    /// Reads a quantity of a normalized object, where it is known to be well formed. Anything else counts as zero.
    pub fn of(quantity: &ApiQuantity) -> Self {
        quantity.try_into().unwrap_or_default()
    }

    fn scaled(mut digits: i128, mut exponent: i64, format: QuantityFormat) -> Self {
        if digits == 0 {
            return Self { format, ..Self::ZERO };
        }
        while digits % 10 == 0 || width(digits) > PRECISION {
            digits = shift(digits, -1);
            exponent = exponent.saturating_add(1);
        }
        Self { digits, exponent, format, spelling: None }
    }

    pub fn format(self) -> QuantityFormat {
        self.format
    }

    pub fn approximate(self) -> f64 {
        format!("{}e{}", self.digits, self.exponent).parse().unwrap_or(f64::NAN)
    }

    pub fn is_zero(self) -> bool {
        self.digits == 0
    }

    pub fn is_negative(self) -> bool {
        self.digits < 0
    }

    pub fn is_whole(self) -> bool {
        self.exponent >= 0
    }

    /// The value rounded away from zero, and held within the range of the result.
    pub fn value(self) -> i64 {
        self.count_of(0)
    }

    /// The value in thousandths, rounded as by [`Self::value`].
    pub fn milli_value(self) -> i64 {
        self.count_of(-3)
    }

    /// Rounded away from zero to thousandths, as the amounts in a resource list are.
    pub fn rounded_to_milli(self) -> Self {
        if self.exponent >= -3 { self } else { Self::scaled(self.digits_at(-3), -3, self.format) }
    }

    fn count_of(self, exponent: i64) -> i64 {
        i64::try_from(self.digits_at(exponent)).unwrap_or(if self.is_negative() { i64::MIN } else { i64::MAX })
    }

    fn digits_at(self, exponent: i64) -> i128 {
        shift(self.digits, self.exponent.saturating_sub(exponent))
    }

    /// The power of ten just above the value.
    fn magnitude(self) -> i64 {
        self.exponent.saturating_add(width(self.digits).into())
    }
}

fn width(digits: i128) -> u32 {
    digits.unsigned_abs().checked_ilog10().map_or(0, |log| log + 1)
}

/// Multiplies by a power of ten, rounding away from zero and saturating.
fn shift(digits: i128, places: i64) -> i128 {
    let factor = u32::try_from(places.unsigned_abs()).map_or(i128::MAX, |places| 10_i128.saturating_pow(places));
    if places >= 0 { digits.saturating_mul(factor) } else { digits / factor + (digits % factor).signum() }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        (self.digits, self.exponent) == (other.digits, other.exponent)
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        // Only one side is scaled up, and if that saturates it still compares rightly.
        let exponent = self.exponent.min(other.exponent);
        self.digits_at(exponent).cmp(&other.digits_at(exponent))
    }
}

/// A sum has the format of its first term that is not zero.
impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let format = if self.is_zero() { other.format } else { self.format };
        let finest_kept = self.magnitude().max(other.magnitude()) - i64::from(PRECISION);
        let exponent = self.exponent.min(other.exponent).max(finest_kept);
        Self::scaled(self.digits_at(exponent) + other.digits_at(exponent), exponent, format)
    }
}

impl Neg for Quantity {
    type Output = Self;

    fn neg(self) -> Self {
        Self { digits: -self.digits, spelling: None, ..self }
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Quantity {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Mul<i64> for Quantity {
    type Output = Self;

    fn mul(self, factor: i64) -> Self {
        let factor = i128::from(factor);
        let dropped = (width(self.digits) + width(factor)).saturating_sub(PRECISION);
        let exponent = self.exponent.saturating_add(dropped.into());
        Self::scaled(self.digits_at(exponent) * factor, exponent, self.format)
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

impl From<i64> for Quantity {
    fn from(value: i64) -> Self {
        Self::new(value, QuantityFormat::Decimal)
    }
}

impl TryFrom<&ApiQuantity> for Quantity {
    type Error = QuantityError;

    fn try_from(quantity: &ApiQuantity) -> Result<Self, QuantityError> {
        quantity.0.trim().parse()
    }
}

impl From<Quantity> for ApiQuantity {
    fn from(quantity: Quantity) -> Self {
        Self(quantity.to_string())
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Takes a string, with any space around it, or a number. Null is zero.
impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::Null => Ok(Self::ZERO),
            serde_json::Value::String(text) => text.trim().parse(),
            other => other.to_string().parse(),
        }
        .map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests;

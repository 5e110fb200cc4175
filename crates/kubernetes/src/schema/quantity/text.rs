//! Reading and printing quantities.

use std::fmt::{self, Display};
use std::str::FromStr;

use super::{PRECISION, Quantity, QuantityFormat};

/// From a billionth up, by thousands.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const FINEST_EXPONENT: i64 = -9;
const LARGEST_SUFFIX_EXPONENT: i64 = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'")]
    Syntax,
    #[error("unable to parse numeric part of quantity")]
    Number,
    #[error("unable to parse quantity's suffix")]
    Suffix,
}

/// The text that a quantity was read from, held inline so that quantities are `Copy`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spelling {
    bytes: [u8; 28],
    length: u8,
}

impl Spelling {
    fn new(text: &str) -> Option<Self> {
        let mut bytes = [0; _];
        bytes.get_mut(..text.len())?.copy_from_slice(text.as_bytes());
        Some(Self { bytes, length: text.len().try_into().ok()? })
    }

    fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length.into()]).unwrap_or_default()
    }
}

/// A quantity's text, taken apart.
struct Literal<'a> {
    negative: bool,
    has_digits: bool,
    /// Without leading zeros, or `0`.
    whole: &'a str,
    fraction: &'a str,
    format: QuantityFormat,
    /// Of 1024 in the binary format, and of ten in the others.
    power: i64,
}

impl<'a> Literal<'a> {
    fn read(text: &'a str) -> Result<Self, QuantityError> {
        let (whole, rest) = split_digits(without_sign(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        let after_letters = suffix.trim_start_matches(|letter| "eEinumkKMGTP".contains(letter));
        if text.is_empty() || !split_digits(without_sign(after_letters)).1.is_empty() {
            return Err(QuantityError::Syntax);
        }
        let (format, power) = read_suffix(suffix).ok_or(QuantityError::Suffix)?;
        Ok(Self {
            negative: text.starts_with('-'),
            has_digits: !whole.is_empty() || !fraction.is_empty(),
            whole: Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0"),
            fraction,
            format,
            power,
        })
    }

    /// The power of ten of the last digit.
    fn exponent(&self) -> i64 {
        (if self.format == QuantityFormat::Binary { 0 } else { self.power }) - self.fraction.len() as i64
    }

    /// Whether Kubernetes reads this as a machine integer, which it does by looser rules than other numbers.
    fn is_short(&self) -> bool {
        match self.format {
            QuantityFormat::Binary => self.fraction.is_empty() && self.whole.len() as i64 + 3 * self.power <= 14,
            _ => self.whole.len() + self.fraction.len() <= 18 && self.exponent() >= FINEST_EXPONENT,
        }
    }

    /// Whether Kubernetes takes the text for canonical and hands it back unchanged, as it does `+1` and `1.500`.
    fn keeps_spelling(&self) -> bool {
        self.is_short()
            && match self.format {
                QuantityFormat::Binary => self.whole.parse::<u64>().is_ok_and(|whole| whole % 8 != 0),
                _ => {
                    self.whole != "0"
                        && self.exponent() % 3 == 0
                        && ![self.whole, self.fraction].concat().ends_with("000")
                }
            }
    }

    fn size(&self) -> Quantity {
        let mut digits: Vec<u8> = self.whole.bytes().chain(self.fraction.bytes()).map(|digit| digit - b'0').collect();
        if self.format == QuantityFormat::Binary {
            multiply(&mut digits, 1 << (10 * self.power));
        }
        let digits = &digits[digits.iter().take_while(|digit| **digit == 0).count()..];
        let surplus = (digits.len() as i64 - i64::from(PRECISION)).max(FINEST_EXPONENT - self.exponent()).max(0);
        let (kept, dropped) = digits.split_at(digits.len().saturating_sub(surplus as usize));
        let kept = kept.iter().fold(0, |number, digit| number * 10 + i128::from(*digit));
        let round_up = dropped.iter().any(|digit| *digit != 0);
        let size = Quantity::scaled(kept + i128::from(round_up), self.exponent() + surplus, self.format);
        match self.format {
            QuantityFormat::Binary if !size.is_zero() && size < Quantity::from(1) => {
                Quantity { format: QuantityFormat::Decimal, ..size }
            }
            QuantityFormat::Binary => size.min(Quantity::new(i64::MAX, QuantityFormat::Binary)),
            _ => size,
        }
    }
}

fn without_sign(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn read_suffix(suffix: &str) -> Option<(QuantityFormat, i64)> {
    let place = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix).map(|place| place as i64);
    if let Some(place) = place(&DECIMAL_SUFFIXES) {
        Some((QuantityFormat::Decimal, FINEST_EXPONENT + 3 * place))
    } else if let Some(place) = place(&BINARY_SUFFIXES) {
        Some((QuantityFormat::Binary, place))
    } else {
        Some((QuantityFormat::Exponent, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into()))
    }
}

/// Long multiplication of decimal digits, the most significant first.
fn multiply(digits: &mut Vec<u8>, factor: u128) {
    let mut carry = 0;
    for digit in digits.iter_mut().rev() {
        let product = u128::from(*digit) * factor + carry;
        (*digit, carry) = ((product % 10) as u8, product / 10);
    }
    digits.splice(..0, carry.to_string().bytes().map(|digit| digit - b'0'));
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let literal = Literal::read(text)?;
        if !literal.has_digits && !literal.is_short() {
            return Err(QuantityError::Number);
        }
        let value = if literal.negative { -literal.size() } else { literal.size() };
        Ok(Self { spelling: Spelling::new(text).filter(|_| literal.keeps_spelling()), ..value })
    }
}

impl Quantity {
    /// The number and suffix in the binary format, which only whole amounts of at least 1Ki are printed in.
    fn in_binary(self) -> Option<(i128, &'static str)> {
        let fits = self.format == QuantityFormat::Binary && self.is_whole() && self.magnitude() <= PRECISION.into();
        let value = Some(self.digits_at(0)).filter(|value| fits && value.abs() >= 1024)?;
        let power = (value.trailing_zeros() as usize / 10).min(BINARY_SUFFIXES.len() - 1);
        Some((value >> (10 * power), BINARY_SUFFIXES[power]))
    }
}

impl Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(spelling) = &self.spelling {
            return f.write_str(spelling.as_str());
        }
        if let Some((number, suffix)) = self.in_binary() {
            return write!(f, "{number}{suffix}");
        }
        let zeros = self.exponent.rem_euclid(3);
        let exponent = self.exponent - zeros;
        write!(f, "{}{}", self.digits, &"00"[..zeros as usize])?;
        match exponent {
            0 => Ok(()),
            FINEST_EXPONENT..=LARGEST_SUFFIX_EXPONENT if self.format != QuantityFormat::Exponent => {
                f.write_str(DECIMAL_SUFFIXES[((exponent - FINEST_EXPONENT) / 3) as usize])
            }
            _ => write!(f, "e{exponent}"),
        }
    }
}

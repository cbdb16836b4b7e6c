//! Decimals of up to 38 digits, stored as bytes that sort as the numbers do.

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};

use super::Value;
use crate::error::{BAD_NUMBER, OVERFLOW, Result};

const NEGATIVE: u8 = 0;
const ZERO: u8 = 1;
const POSITIVE: u8 = 2;
const MAGNITUDE_BIAS: i32 = 0x8000;
const MAX_MAGNITUDE: i32 = 6145;
const MIN_EXPONENT: i32 = -6176;

/// `mantissa * 10^exponent`
#[derive(Clone, Copy, Debug, Default)]
pub struct Decimal {
    pub mantissa: i128,
    pub exponent: i32,
}

impl Decimal {
    pub fn new(mantissa: i128, exponent: i32) -> Self {
        Self { mantissa, exponent }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let plausible = text.len() <= 7000 && !text.contains('_');
        match plausible.then(|| text.parse()) {
            Some(Ok(big)) => Self::from_big(big),
            _ => BAD_NUMBER.fail(format!("not a valid number string '{text}'")),
        }
    }

    pub fn from_big(big: BigDecimal) -> Result<Self> {
        if big.fractional_digit_count().unsigned_abs() > 20_000 {
            return OVERFLOW.fail("the exponent is out of range");
        }
        let excess = big.digits().saturating_sub(38) as i64;
        let big = big.with_scale_round(big.fractional_digit_count() - excess, RoundingMode::Down);
        let (mantissa, scale) = big.into_bigint_and_scale();
        let decimal = Self::new(mantissa.to_i128().unwrap_or_default(), -scale as i32);
        decimal.floating(38, MIN_EXPONENT, MAX_MAGNITUDE)
    }

    pub fn big(self) -> BigDecimal {
        BigDecimal::new(self.mantissa.into(), (-self.exponent).into())
    }

    pub fn digits(self) -> i32 {
        self.mantissa.unsigned_abs().checked_ilog10().map_or(0, |log| log as i32 + 1)
    }

    /// The mantissa at this scale. Extra digits are cut, not rounded.
    pub fn scaled(self, scale: i32) -> Option<i128> {
        let shift = self.exponent + scale;
        let factor = 10_i128.checked_pow(shift.unsigned_abs());
        match shift {
            _ if self.mantissa == 0 => Some(0),
            0.. => self.mantissa.checked_mul(factor?),
            _ => Some(factor.map_or(0, |factor| self.mantissa / factor)),
        }
    }

    pub fn fixed(self, precision: u8, scale: u8) -> Result<Self> {
        let scale = i32::from(scale);
        let cut = self.scaled(scale).map(|mantissa| Self::new(mantissa, -scale));
        cut.filter(|cut| cut.digits() <= precision.into()).ok_or_else(|| {
            OVERFLOW.with(format!("{} does not fit DECIMAL({precision},{scale})", self.big()))
        })
    }

    pub fn floating(self, digits: i32, min_exponent: i32, max_magnitude: i32) -> Result<Self> {
        if self.mantissa != 0 && self.digits() + self.exponent > max_magnitude {
            return OVERFLOW.fail("the exponent is out of range");
        }
        let exponent = (self.exponent + (self.digits() - digits).max(0)).max(min_exponent);
        Ok(Self::new(self.scaled(-exponent).unwrap_or_default(), exponent))
    }

    /// The value as IEEE decimal128 holds it.
    pub fn decimal128(self) -> Result<Self> {
        self.floating(34, MIN_EXPONENT, MAX_MAGNITUDE)
    }

    /// A sign, the position of the first digit, then the digits in pairs. Below zero the bytes
    /// are inverted and terminated, so that longer means smaller.
    pub fn store(self) -> Value {
        if self.mantissa == 0 {
            return Value::Bytes(vec![ZERO]);
        }
        let digits = self.mantissa.unsigned_abs().to_string();
        let magnitude = digits.len() as i32 + self.exponent + MAGNITUDE_BIAS;
        let mut bytes = Vec::with_capacity(5 + digits.len() / 2);
        bytes.push(POSITIVE);
        bytes.extend((magnitude as u16).to_be_bytes());
        let pairs = digits.trim_end_matches('0').as_bytes().chunks(2);
        bytes.extend(
            pairs.map(|pair| {
                (pair[0] - b'0') * 10 + pair.get(1).map_or(0, |digit| digit - b'0') + 1
            }),
        );
        if self.mantissa < 0 {
            bytes.iter_mut().for_each(|byte| *byte = !*byte);
            bytes[0] = NEGATIVE;
            bytes.push(u8::MAX);
        }
        Value::Bytes(bytes)
    }

    pub fn load(bytes: &[u8]) -> Self {
        let (mask, sign, high, low, pairs) = match bytes {
            [POSITIVE, high, low, pairs @ ..] => (0, 1, high, low, pairs),
            [NEGATIVE, high, low, pairs @ .., _] => (u8::MAX, -1, high, low, pairs),
            _ => return Self::default(),
        };
        let mut decimal = Self::new(0, u16::from_be_bytes([high ^ mask, low ^ mask]).into());
        decimal.exponent -= MAGNITUDE_BIAS;
        for (index, pair) in pairs.iter().enumerate() {
            let pair = (pair ^ mask) - 1;
            let (factor, digits, width) = match index + 1 == pairs.len() && pair % 10 == 0 {
                true => (10, pair / 10, 1),
                false => (100, pair, 2),
            };
            decimal.mantissa = decimal.mantissa * factor + sign * i128::from(digits);
            decimal.exponent -= width;
        }
        decimal
    }
}

//! Sums of floats without rounding, so that a retraction undoes its row exactly and order never matters.

use num_bigint::{BigInt, Sign};
use tine_state::varint;

/// `mantissa × 2^exponent`, of any size.
#[derive(Clone, Default)]
pub struct Dyadic {
    mantissa: BigInt,
    exponent: i64,
}

impl Dyadic {
    pub fn new(mantissa: impl Into<BigInt>, exponent: i64) -> Self {
        Self { mantissa: mantissa.into(), exponent }
    }

    pub fn plus(self, other: Self) -> Self {
        let exponent = self.exponent.min(other.exponent);
        Self::new(
            (self.mantissa << (self.exponent - exponent)) + (other.mantissa << (other.exponent - exponent)),
            exponent,
        )
    }

    pub fn times(&self, other: &Self) -> Self {
        Self::new(&self.mantissa * &other.mantissa, self.exponent + other.exponent)
    }

    /// The nearest float to this divided by `divisor`.
    pub fn over(&self, divisor: i128) -> f64 {
        let scaled = self.mantissa.magnitude() << 256u32;
        let divisor = num_bigint::BigUint::from(divisor.unsigned_abs());
        let (quotient, is_inexact) = (&scaled / &divisor, (&scaled % &divisor).bits() > 0);
        let dropped = quotient.bits().saturating_sub(100);
        // The lowest bit stands for everything cut off, so that a tie is only ever a true one.
        let sticky = is_inexact || quotient.trailing_zeros().is_some_and(|zeros| zeros < dropped);
        let top = i128::try_from(quotient >> dropped).unwrap_or(0) | i128::from(sticky);
        scale(if self.mantissa.sign() == Sign::Minus { -top } else { top }, self.exponent + dropped as i64 - 256)
    }
}

/// In steps, because the power of two alone may be out of a float's range.
fn scale(mantissa: i128, exponent: i64) -> f64 {
    let step = (exponent / 3).clamp(-1000, 1000);
    let power = |exponent: i64| f64::from_bits(((exponent.clamp(-1022, 1023) + 1023) as u64) << 52);
    mantissa as f64 * power(step) * power(step) * power(exponent - 2 * step)
}

/// A finite float as `mantissa × 2^exponent`.
#[inline]
fn parts(value: f64) -> (i128, i64) {
    let (biased, fraction) = ((value.to_bits() >> 52 & 0x7ff) as i64, (value.to_bits() & ((1 << 52) - 1)) as i64);
    let whole = fraction | i64::from(biased > 0) << 52;
    let zeros = whole.trailing_zeros() % 64;
    (i128::from(if value < 0.0 { -whole } else { whole } >> zeros), biased.max(1) - 1075 + i64::from(zeros))
}

/// Values of like size fit in `mantissa`. Whatever does not goes to `rest`.
#[derive(Clone, Default)]
pub struct ExactSum {
    mantissa: i128,
    exponent: i64,
    rest: Option<Box<Rest>>,
}

#[derive(Clone, Default)]
struct Rest {
    sum: Dyadic,
    /// How many NaNs, infinities and negative infinities there are.
    specials: [i64; 3],
}

impl ExactSum {
    #[inline(always)]
    pub fn add(&mut self, value: f64, weight: i64) {
        let (mantissa, exponent) = parts(value);
        let shift = exponent.wrapping_sub(self.exponent) as u64;
        // A term of at most 116 bits cannot overflow a sum of at most 125.
        if weight == 1 && shift < 63 && ((self.mantissa >> 64) as i64).unsigned_abs() < 1 << 61 && value.is_finite() {
            self.mantissa += i128::from(mantissa as i64) * i128::from(1i64 << shift);
        } else {
            self.add_slowly(value, weight);
        }
    }

    fn add_slowly(&mut self, value: f64, weight: i64) {
        if value.is_finite() {
            let (mantissa, exponent) = parts(value);
            return self.add_term(mantissa, exponent, weight);
        }
        self.rest.get_or_insert_default().specials[if value.is_nan() { 0 } else { 1 + usize::from(value < 0.0) }] +=
            weight;
    }

    pub fn add_square(&mut self, value: f64, weight: i64) {
        let (mantissa, exponent) = parts(if value.is_finite() { value } else { 0.0 });
        self.add_term(mantissa * mantissa, 2 * exponent, weight);
    }

    #[inline]
    fn add_term(&mut self, mantissa: i128, exponent: i64, weight: i64) {
        let shifted =
            |value: i128, by: i64| (by < i64::from(value.unsigned_abs().leading_zeros()) - 1).then(|| value << by);
        let Some(term) = (if weight == 1 { Some(mantissa) } else { mantissa.checked_mul(weight.into()) }) else {
            return self.spill(Dyadic::new(BigInt::from(mantissa) * weight, exponent));
        };
        if term == 0 {
            return;
        }
        let lowest = if self.mantissa == 0 { exponent } else { exponent.min(self.exponent) };
        let own = if self.mantissa == 0 { Some(0) } else { shifted(self.mantissa, self.exponent - lowest) };
        (self.mantissa, self.exponent) = match own.zip(shifted(term, exponent - lowest)) {
            Some((own, term)) => (own + term, lowest),
            None => {
                self.spill(Dyadic::new(self.mantissa, self.exponent));
                (term, exponent)
            }
        };
    }

    fn spill(&mut self, term: Dyadic) {
        let rest = self.rest.get_or_insert_default();
        rest.sum = if rest.sum.mantissa.bits() == 0 { term } else { std::mem::take(&mut rest.sum).plus(term) };
    }

    pub fn finite_part(&self) -> Dyadic {
        self.rest.iter().fold(Dyadic::new(self.mantissa, self.exponent), |sum, rest| sum.plus(rest.sum.clone()))
    }

    /// The sum, if it is NaN or infinite.
    pub fn special(&self) -> Option<f64> {
        match self.rest.as_ref()?.specials.map(|count| count != 0) {
            [false, false, false] => None,
            [false, true, false] => Some(f64::INFINITY),
            [false, false, true] => Some(f64::NEG_INFINITY),
            _ => Some(f64::NAN),
        }
    }

    /// The sum, rounded once.
    pub fn value(&self) -> f64 {
        match self.rest {
            None => scale(self.mantissa, self.exponent),
            Some(_) => self.special().unwrap_or_else(|| self.finite_part().over(1)),
        }
    }

    pub fn save(&self, out: &mut Vec<u8>) {
        super::accumulators::write_wide(out, self.mantissa);
        varint::write_signed(out, self.exponent);
        out.push(self.rest.is_some().into());
        if let Some(rest) = &self.rest {
            varint::write_bytes(out, &rest.sum.mantissa.to_signed_bytes_le());
            rest.specials.iter().chain([&rest.sum.exponent]).for_each(|&number| varint::write_signed(out, number));
        }
    }

    pub fn merge(&mut self, saved: &mut &[u8], times: i64) -> Option<()> {
        self.add_term(super::accumulators::read_wide(saved)?, varint::read_signed(saved)?, times);
        if *saved.split_off_first()? == 1 {
            let mantissa = BigInt::from_signed_bytes_le(varint::read_bytes(saved)?) * times;
            for count in &mut self.rest.get_or_insert_default().specials {
                *count += varint::read_signed(saved)? * times;
            }
            self.spill(Dyadic::new(mantissa, varint::read_signed(saved)?));
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retracting_any_values_leaves_exactly_the_one_that_stays() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let values: Vec<f64> = (0..rng.usize(1..20)).map(|_| f64::from_bits(rng.u64(..))).collect();
            let (mut sum, mut others, mut saved) = (ExactSum::default(), ExactSum::default(), Vec::new());
            values.iter().for_each(|&value| sum.add(value, 1));
            values[1..].iter().rev().for_each(|&value| others.add(value, 1));
            others.save(&mut saved);
            sum.merge(&mut saved.as_slice(), -1).unwrap();
            assert!(sum.value() == values[0] || (values[0].is_nan() && sum.value().is_nan()), "{values:?}");
        }
    }
}

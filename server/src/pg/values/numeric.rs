//! NUMERIC's binary form: a count of digits in base 10,000, the power of the first, a sign, a scale, and the digits.

use bytes::{BufMut, BytesMut};

const NEGATIVE: u16 = 0x4000;

/// `text` is a plain decimal, such as `-12.50`.
pub(super) fn to_binary(text: &str, out: &mut BytesMut) {
    let magnitude = text.trim_start_matches('-');
    let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
    let (before, after) = (whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{fraction:0<after$}");
    let digit = |group: &[u8]| group.iter().fold(0, |digit, next| digit * 10 + i16::from(next - b'0'));
    let digits: Vec<i16> = padded.as_bytes().chunks(4).map(digit).collect();
    let end = digits.iter().rposition(|digit| *digit != 0).map_or(0, |last| last + 1);
    let start = digits.iter().position(|digit| *digit != 0).unwrap_or(0);
    out.put_i16((end - start) as i16);
    out.put_i16(if end == 0 { 0 } else { (before / 4) as i16 - 1 - start as i16 });
    out.put_u16(if magnitude.len() < text.len() { NEGATIVE } else { 0 });
    out.put_i16(fraction.len() as i16);
    digits[start..end].iter().for_each(|digit| out.put_i16(*digit));
}

/// None if it is malformed, not finite, or far beyond any of Tine's decimals.
pub(super) fn to_text(binary: &[u8]) -> Option<String> {
    let (words, []) = binary.as_chunks::<2>() else { return None };
    let words: Vec<u16> = words.iter().copied().map(u16::from_be_bytes).collect();
    let ([count, weight, sign @ (0 | NEGATIVE), scale @ ..=400], digits) = words.split_first_chunk()? else {
        return None;
    };
    let weight = i32::from(*weight as i16);
    if digits.len() != usize::from(*count) || weight > 100 || digits.iter().any(|digit| *digit > 9999) {
        return None;
    }
    let digit = |power: i32| {
        let digit = usize::try_from(weight - power).ok().and_then(|position| digits.get(position));
        format!("{:04}", digit.unwrap_or(&0))
    };
    let whole: String = (0..=weight).rev().map(digit).collect();
    let fraction: String = (1..=i32::from(scale.div_ceil(4))).map(|power| digit(-power)).collect();
    let (sign, point) = (if *sign == 0 { "" } else { "-" }, if *scale == 0 { "" } else { "." });
    Some(format!("{sign}{:0>1}{point}{}", whole.trim_start_matches('0'), &fraction[..usize::from(*scale)]))
}

/// How many digits a number such as `0012.50` or `1.2E-7` needs before its point, and after it.
pub(super) fn digits_needed(text: &str) -> Option<(i64, i64)> {
    let text = text.trim().trim_start_matches(['-', '+']);
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let exponent = i64::from(exponent.parse::<i32>().ok()?);
    let (before, after) = (whole.trim_start_matches('0').len() as i64, fraction.trim_end_matches('0').len() as i64);
    Some(((before + exponent).max(0), (after - exponent).max(0)))
}

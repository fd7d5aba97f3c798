//! The two commonest JSON values, read in line. Whatever these decline is left to `jiter`, which also words the errors.

use super::marks::first_unplain;
use super::value::sum_digits;

/// The text of a string without escapes that opens at `at`.
#[inline(always)]
pub fn string(line: &str, at: usize) -> Option<&str> {
    let end = first_unplain(line.as_bytes(), at + 1)?;
    (line.as_bytes()[end] == b'"').then(|| &line[at + 1..end])
}

/// An integer of up to 15 digits and no sign that starts at `at`, and where it ends.
#[inline(always)]
pub fn integer(line: &[u8], at: usize) -> Option<(i64, usize)> {
    let (mut value, mut count) = digits(line, at)?;
    if count == 8 {
        let (low, more @ ..8) = digits(line, at + 8)? else { return None };
        (value, count) = (value * [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000][more] + low, 8 + more);
    }
    let is_whole = !matches!(line.get(at + count), Some(b'.' | b'e' | b'E'));
    (is_whole && (line[at] != b'0' || count == 1)).then_some((value, at + count))
}

/// The value and the number of the up to eight digits at `at`, with no branch on how many there are.
#[inline(always)]
fn digits(line: &[u8], at: usize) -> Option<(i64, usize)> {
    let word = match line[at..].first_chunk() {
        Some(eight) => u64::from_le_bytes(*eight),
        None => u64::from_le_bytes(*line.last_chunk()?).unbounded_shr(8 * (at + 8 - line.len()) as u32),
    } ^ 0x3030_3030_3030_3030;
    let others = (word.wrapping_add(0x7676_7676_7676_7676) | word) & 0x8080_8080_8080_8080;
    let count = others.trailing_zeros() / 8;
    Some((sum_digits(word.unbounded_shl(64 - 8 * count)), count as usize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_declined_is_what_serde_reads() {
        let pieces =
            ["1", "907", "0", "12345678", ".", "e", "\"", "\\", "a", "é", "\t", ",", "} ", "plain text of some length"];
        let (mut random, mut taken) = (fastrand::Rng::with_seed(1), [0, 0]);
        for _ in 0..200_000 {
            let text: String = (0..random.usize(1..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let start = random.usize(..20);
            let (number, quoted) = (format!("{:start$}{text}", ""), format!("{:start$}\"{text}", ""));
            if text.starts_with(|c: char| c.is_ascii_digit())
                && let Some((value, end)) = integer(number.as_bytes(), start)
            {
                assert_eq!(serde_json::from_str(&number[..end]).ok(), Some(value), "{number}");
                assert!(!number[end..].starts_with(|c: char| c.is_ascii_digit() || ".e".contains(c)), "{number}");
                taken[0] += 1;
            }
            if let Some(found) = string(&quoted, start) {
                let first = serde_json::Deserializer::from_str(&quoted).into_iter::<String>().next();
                assert_eq!(first.unwrap().unwrap(), found);
                taken[1] += 1;
            }
        }
        assert!(taken.iter().all(|count| *count > 10_000), "{taken:?}");
    }
}

//! Reads numbers and booleans from text. A spelling that could mean two things is refused, with
//! the name of the option that settles it.

use std::borrow::Cow;
use std::num::IntErrorKind;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use super::time::Times;
use crate::SpecError;
use crate::options::Options;

/// Why a value is refused, in words that follow the value.
pub type Why = &'static str;

const OUT_OF_RANGE: Why = "is out of range for the column's type";

/// How a source spells its values.
#[derive(Debug)]
pub struct Spelling {
    pub null_literal: Option<String>,
    pub times: Times,
    decimal: char,
    thousands: Option<char>,
    /// Whether an option names either separator.
    is_stated: bool,
}

impl Spelling {
    pub fn new(options: &Options) -> Result<Self, SpecError> {
        let decimal = options.choice("decimal_separator", &[(".", '.'), (",", ',')])?.unwrap_or('.');
        let thousands = options.parse("thousands_separator", "one character", |value| value.parse().ok())?;
        if thousands == Some(decimal) {
            let error = options.error("thousands_separator", format!("'{decimal}' is already the decimal separator"));
            return Err(error.hint("set decimal_separator too"));
        }
        let null_literal = options.text("null_literal").map(str::to_owned);
        let is_stated = thousands.is_some() || options.text("decimal_separator").is_some();
        Ok(Self { is_stated, null_literal, times: Times::new(options)?, decimal, thousands })
    }

    pub fn settings(&self) -> impl Iterator<Item = (&'static str, Option<String>)> {
        let own = [
            ("null_literal", self.null_literal.clone()),
            ("decimal_separator", self.is_stated.then(|| self.decimal.into())),
            ("thousands_separator", self.thousands.map(String::from)),
        ];
        own.into_iter().chain(self.times.settings())
    }

    /// The number with a decimal point and no grouping.
    #[inline]
    pub fn plain_number<'a>(&self, text: &'a str) -> Result<Cow<'a, str>, Why> {
        if self.decimal == '.' && self.thousands.is_none() {
            Ok(text.into())
        } else {
            self.respell(text).map(Cow::from)
        }
    }

    pub fn is_stated(&self) -> bool {
        self.is_stated
    }

    /// Spreadsheets write semicolons where the comma is the decimal separator, and there a point groups digits.
    pub fn check_between_semicolons(&self, text: &str) -> Result<(), Why> {
        let Some((whole, group)) = text.trim_ascii().trim_start_matches(['-', '+']).split_once('.') else {
            return Ok(());
        };
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let may_be_grouped = matches!(whole.as_bytes(), [b'1'..=b'9', ..]) && whole.len() <= 3 && group.len() == 3;
        match !self.is_stated && may_be_grouped && is_digits(whole) && is_digits(group) {
            true => Err(
                "may have a decimal point or a grouping one, in a file with semicolons; set decimal_separator = '.', or \
     decimal_separator = ',' and thousands_separator = '.'",
            ),
            false => Ok(()),
        }
    }

    /// Reads 12,5 and 1 234,5 and 1,234.5 and 1,234,567, but not 1,234. A point never groups digits here, since the
    /// same file's 1.234 would then be misread.
    pub fn unambiguous_number(&self, text: &str) -> Option<String> {
        static SPELLINGS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
            let decimal_comma = r"^[-+]?(?:[0-9]+,(?:[0-9]{1,2}|[0-9]{4,})|(?:0|[0-9]{4,}),[0-9]+|[1-9][0-9]{0,2}(?:[\s'’][0-9]{3})+,[0-9]+)(?:[eE][-+]?[0-9]+)?$";
            let grouped = r"^[-+]?[1-9][0-9]{0,2}(?:(?:[\s'’][0-9]{3})+(?:\.[0-9]+)?|,[0-9]{3}(?:,[0-9]{3})+|(?:,[0-9]{3})+\.[0-9]+)$";
            [decimal_comma, grouped].map(|pattern| Regex::new(pattern).expect("it is valid"))
        });
        if let Some(digits) = text.strip_prefix('−') {
            let text = format!("-{digits}");
            return self.unambiguous_number(&text).or_else(|| self.plain_number(&text).ok().map(String::from));
        }
        let has_decimal_comma = SPELLINGS.iter().position(|spelling| !self.is_stated && spelling.is_match(text))? == 0;
        let text = text.replace(',', if has_decimal_comma { "." } else { "" });
        Some(text.chars().filter(|&c| !c.is_whitespace() && !"'’".contains(c)).collect())
    }

    fn respell(&self, text: &str) -> Result<String, Why> {
        let (whole, fraction) = text.split_at(text.find(self.decimal).unwrap_or(text.len()));
        // Spreadsheets group with no-break spaces, which nobody can tell from a space.
        let mut groups =
            whole.split(|c: char| Some(c) == self.thousands || self.thousands == Some(' ') && c.is_whitespace());
        let mut plain = groups.next().unwrap_or_default().to_owned();
        for group in groups {
            if group.len() != 3 {
                return Err("does not have three digits after each thousands_separator");
            }
            plain += group;
        }
        if plain.contains('.') {
            return Err(
                "has a point, but decimal_separator is ','; if it groups digits, set thousands_separator = '.'",
            );
        }
        Ok(plain + &fraction.replacen(self.decimal, ".", 1))
    }
}

pub fn parse_bool(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_any(["true", "t", "1", "yes", "y", "on"]);
    (is_true || is_any(["false", "f", "0", "no", "n", "off"])).then_some(is_true)
}

/// The common case: digits alone, too few to overflow.
#[inline(always)]
pub fn parse_short_integer(text: &str) -> Option<i64> {
    match text.as_bytes() {
        digits if (4..=8).contains(&digits.len()) => parse_digits_at_once(digits),
        digits if (1..=18).contains(&digits.len()) => {
            digits.iter().try_fold(0, |value, byte| byte.is_ascii_digit().then(|| value * 10 + i64::from(byte - b'0')))
        }
        _ => None,
    }
}

/// Reads four to eight digits as one word, because the end of a loop over them is hard to predict.
#[inline(always)]
fn parse_digits_at_once(digits: &[u8]) -> Option<i64> {
    let values = |four: &[u8; 4]| u64::from(u32::from_le_bytes(*four) ^ 0x3030_3030);
    // The two halves may overlap. The last digit ends up in the top byte, with zeros before the first.
    let word = values(digits.first_chunk()?) << (8 * (8 - digits.len())) | values(digits.last_chunk()?) << 32;
    if (word.wrapping_add(0x7676_7676_7676_7676) | word) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    Some(sum_digits(word))
}

/// The number whose eight digits are these bytes, the last in the top one.
#[inline(always)]
pub fn sum_digits(word: u64) -> i64 {
    let pairs = (word * 10 + (word >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    ((fours & 0xffff) * 10_000 + (fours >> 32)) as i64
}

pub fn parse_integer(text: &str, range: RangeInclusive<i128>) -> Result<i128, Why> {
    // Data frames write whole numbers as 5.0. But 5.000 is five thousand in much of the world.
    let whole = match text.split_once('.') {
        Some((whole, zeros)) if zeros.len() != 3 && zeros.bytes().all(|byte| byte == b'0') => whole,
        _ => text,
    };
    match whole.parse::<i128>().map_err(|error| *error.kind()) {
        Ok(value) if range.contains(&value) => Ok(value),
        Ok(_) | Err(IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) => Err(OUT_OF_RANGE),
        Err(_) if text.parse::<f64>().is_err() => Err(not_a_number(text)),
        Err(_) if text.split_once('.').is_some_and(|(_, group)| group.len() == 3) => Err(
            "is not an integer; if the point groups digits, set thousands_separator = '.' and decimal_separator = ','",
        ),
        Err(_) => Err("is not an integer"),
    }
}

#[inline]
pub fn parse_float<F: FromStr + Into<f64>>(text: &str) -> Result<f64, Why> {
    let value: f64 = text.parse::<F>().map_err(|_| not_a_number(text))?.into();
    if value.is_infinite() && text.contains(|c: char| c.is_ascii_digit()) { Err(OUT_OF_RANGE) } else { Ok(value) }
}

#[cold]
fn not_a_number(text: &str) -> Why {
    let is_placeholder =
        ["-", "\\N", "NA", "N/A", "#N/A", "NULL", "None"].iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_separated = text.contains(|c: char| c.is_ascii_digit())
        && text
            .trim_start_matches(['+', '-'])
            .chars()
            .all(|c| c.is_ascii_digit() || c.is_whitespace() || ".,'’".contains(c));
    match (is_placeholder, is_separated) {
        (true, _) => "is not a number; if it means NULL, name it in null_literal",
        (_, true) => {
            "is not a plain number; say what its separators mean with decimal_separator or thousands_separator"
        }
        _ => "is not a number",
    }
}

//! Reads dates and times from text. The order of day and month, and the unit of a number, are never guessed.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use arrow::compute::kernels::cast_utils::{parse_decimal, string_to_time_nanoseconds};
use arrow::datatypes::Decimal128Type;
use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{NaiveDate, NaiveTime};

use super::value::Why;
use crate::SpecError;
use crate::options::Options;

const SECOND_US: i64 = 1_000_000;
pub const DAY_US: i64 = 86_400 * SECOND_US;
/// The years 1 to 9999.
pub const EPOCH_RANGE_US: RangeInclusive<i128> = -62_135_596_800_000_000..=253_402_300_799_999_999;

/// Spellings besides ISO 8601 that can mean only one thing.
static UNAMBIGUOUS: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
    let dates = ["%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];
    let times = ["", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p"];
    let others = ["%d/%b/%Y:%H:%M:%S %z", "%a, %d %b %Y %H:%M:%S %z", "%a, %d %b %Y %H:%M:%S GMT"].map(String::from);
    let combined = dates.iter().flat_map(|date| times.map(|time| format!("{date}{time}")));
    others.into_iter().chain(combined).filter_map(|text| Pattern::new(&text)).collect()
});

#[derive(Debug)]
struct Pattern {
    text: String,
    items: Vec<Item<'static>>,
}

impl Pattern {
    fn new(text: &str) -> Option<Self> {
        // chrono skips a zone's name without applying it.
        let is_usable = text.contains('%') && !text.contains("%Z");
        let items = StrftimeItems::new(text).parse_to_owned().ok().filter(|_| is_usable)?;
        Some(Self { text: text.into(), items })
    }

    fn parse(&self, text: &str) -> Option<i64> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, self.items.iter()).ok()?;
        // %Y would take the 24 of 1/2/24 for the first century.
        if parsed.year().is_some_and(|year| !(1000..=9999).contains(&year)) {
            return None;
        }
        let offset = parsed.offset().unwrap_or(0);
        let local = match (parsed.hour_mod_12(), parsed.timestamp()) {
            (None, None) => parsed.to_naive_date().ok()?.and_time(NaiveTime::MIN),
            _ => parsed.to_naive_datetime_with_offset(offset).ok()?,
        };
        Some(local.and_utc().timestamp_micros() - i64::from(offset) * SECOND_US)
    }
}

#[derive(Debug)]
pub struct Times {
    timestamp_format: Option<Pattern>,
    date_format: Option<Pattern>,
    /// The unit of epoch numbers, as a power of ten of microseconds.
    unit: Option<i8>,
}

const UNITS: &[(&str, i8)] = &[
    ("s", 6),
    ("ms", 3),
    ("us", 0),
    ("ns", -3),
    ("seconds", 6),
    ("milliseconds", 3),
    ("microseconds", 0),
    ("nanoseconds", -3),
];

impl Times {
    pub fn new(options: &Options) -> Result<Self, SpecError> {
        let pattern = |name| options.parse(name, "a pattern such as '%d/%m/%Y %H:%M:%S', without %Z", Pattern::new);
        let unit = options.choice("timestamp_unit", UNITS)?;
        Ok(Self { timestamp_format: pattern("timestamp_format")?, date_format: pattern("date_format")?, unit })
    }

    pub fn settings(&self) -> [(&'static str, Option<String>); 3] {
        let text = |pattern: &Option<Pattern>| pattern.as_ref().map(|pattern| pattern.text.clone());
        let unit = UNITS.iter().find(|(_, power)| Some(*power) == self.unit).map(|(name, _)| name.to_string());
        [
            ("timestamp_format", text(&self.timestamp_format)),
            ("date_format", text(&self.date_format)),
            ("timestamp_unit", unit),
        ]
    }

    /// The usual case of [`timestamp`](Self::timestamp).
    #[inline(always)]
    pub fn iso_timestamp(&self, text: &str) -> Option<i64> {
        if self.timestamp_format.is_none() { iso(text.as_bytes()) } else { None }
    }

    /// Microseconds since 1970 in UTC.
    pub fn timestamp(&self, text: &str) -> Result<i64, Why> {
        if let Some(micros) = self.iso_timestamp(text) {
            return Ok(micros);
        }
        let is_number = || text.parse::<f64>().is_ok_and(f64::is_finite);
        match (&self.timestamp_format, self.unit) {
            (_, Some(unit)) if is_number() => parse_decimal::<Decimal128Type>(text, 38, unit)
                .ok()
                .filter(|micros| EPOCH_RANGE_US.contains(micros))
                .map(|micros| micros as i64)
                .ok_or("is not within the years 1 to 9999; check timestamp_unit"),
            (Some(pattern), _) => pattern.parse(text).ok_or("is not a time that matches timestamp_format"),
            _ if is_number() => {
                Err("is a number; if it counts from 1970, set timestamp_unit to 's', 'ms', 'us' or 'ns'")
            }
            _ => unambiguous(text).ok_or(
                "is not a valid ISO 8601 timestamp; for another spelling, set timestamp_format, as in '%d/%m/%Y %H:%M'",
            ),
        }
    }

    /// Days since 1970.
    pub fn date(&self, text: &str) -> Result<i64, Why> {
        let micros = match &self.date_format {
            Some(pattern) => pattern.parse(text).ok_or("is not a date that matches date_format"),
            None => (iso(text.as_bytes()).or_else(|| unambiguous(text)))
                .ok_or("is not a valid ISO 8601 date; for another spelling, set date_format, as in '%d/%m/%Y'"),
        }?;
        if micros % DAY_US == 0 { Ok(micros / DAY_US) } else { Err("has a time of day; declare the column TIMESTAMP") }
    }
}

/// Microseconds since midnight.
pub fn time_of_day(text: &str) -> Result<i64, Why> {
    let micros = string_to_time_nanoseconds(text).ok().map(|nanos| nanos / 1000);
    micros.filter(|&micros| micros < DAY_US).ok_or("is not a time of day such as 17:45:00")
}

fn unambiguous(text: &str) -> Option<i64> {
    UNAMBIGUOUS.iter().find_map(|pattern| pattern.parse(text))
}

#[inline(always)]
fn two_digits(tens: u8, ones: u8) -> Option<u32> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| u32::from(tens) * 10 + u32::from(ones))
}

/// Arrow's parser is slower, and needs the seconds.
#[inline]
fn iso(text: &[u8]) -> Option<i64> {
    let &[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1, ref rest @ ..] = text else { return None };
    let year = two_digits(y0, y1)? * 100 + two_digits(y2, y3)?;
    let midnight = epoch_days(year, two_digits(m0, m1)?, two_digits(d0, d1)?)? * DAY_US;
    let &[b'T' | b't' | b' ', h0, h1, b':', m0, m1, ref rest @ ..] = rest else {
        return rest.is_empty().then_some(midnight);
    };
    let (hour, minute) = (two_digits(h0, h1)?, two_digits(m0, m1)?);
    let (second, (micros, rest)) = match *rest {
        [b':', s0, s1, ref rest @ ..] => (two_digits(s0, s1)?, fraction(rest)),
        _ => (0, (0, rest)),
    };
    // A leap second runs into the next minute, as in PostgreSQL.
    let seconds = (hour < 24 && minute < 60 && second <= 60).then(|| i64::from(hour * 3600 + minute * 60 + second))?;
    Some(midnight + (seconds - if rest.is_empty() { 0 } else { offset_seconds(rest)? }) * SECOND_US + micros)
}

#[inline(always)]
fn epoch_days(year: u32, month: u32, day: u32) -> Option<i64> {
    thread_local! {
        /// Neighbouring records mostly fall on the same day.
        static LAST: Cell<([u32; 3], i64)> = const { Cell::new(([1970, 1, 1], 0)) };
    }
    if LAST.get().0 != [year, month, day] {
        LAST.set(([year, month, day], NaiveDate::from_ymd_opt(year as i32, month, day)?.to_epoch_days().into()));
    }
    Some(LAST.get().1)
}

/// The microseconds of a leading fraction of a second, and what follows it.
#[inline(always)]
fn fraction(text: &[u8]) -> (i64, &[u8]) {
    let [b'.' | b',', b'0'..=b'9', ..] = text else { return (0, text) };
    let (mut micros, mut rest, mut places) = (0, &text[1..], [100_000, 10_000, 1_000, 100, 10, 1].iter());
    while let [digit @ b'0'..=b'9', tail @ ..] = rest {
        micros += i64::from(digit - b'0') * places.next().unwrap_or(&0);
        rest = tail;
    }
    (micros, rest)
}

fn offset_seconds(zone: &[u8]) -> Option<i64> {
    let (sign, hours, minutes) = match *zone.trim_ascii_start() {
        [b'Z' | b'z'] | [b'U', b'T', b'C'] | [b'G', b'M', b'T'] => return Some(0),
        [sign, h0, h1] => (sign, two_digits(h0, h1)?, 0),
        [sign, h0, h1, m0, m1] | [sign, h0, h1, b':', m0, m1] => (sign, two_digits(h0, h1)?, two_digits(m0, m1)?),
        _ => return None,
    };
    let seconds = (hours < 24 && minutes < 60).then(|| i64::from(hours * 3600 + minutes * 60))?;
    match sign {
        b'+' => Some(seconds),
        b'-' => Some(-seconds),
        _ => None,
    }
}

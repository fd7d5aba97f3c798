use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};

use crate::harness::*;

/// The value that the text is read as, or why it is rejected.
fn read(data_type: &DataType, options: Pairs, text: &str) -> Result<String, String> {
    let mut seen = decode(&[("c", data_type.clone())], &[&[("format", "text")], options].concat(), text).unwrap();
    seen.batches.iter().for_each(|batch| assert_eq!(batch.columns[0].data_type(), data_type));
    seen.rows.pop().ok_or_else(|| seen.rejects.remove(0).reason)
}

#[test]
fn every_type_is_built_as_declared() {
    let cases = [
        (DataType::Boolean, "Yes", "true"),
        (DataType::Int8, "-128", "-128"),
        (DataType::Int16, " +7 ", "7"),
        (DataType::Int32, "5.0", "5"),
        (DataType::Int64, "-9223372036854775808", "-9223372036854775808"),
        (DataType::UInt8, "255", "255"),
        (DataType::UInt32, "4294967295", "4294967295"),
        (DataType::UInt64, "18446744073709551615", "18446744073709551615"),
        (DataType::Float32, "0.1", "0.1"),
        (DataType::Float64, "-1.5e3", "-1500.0"),
        (DataType::Decimal128(5, 2), "-1.005", "-1.01"),
        (DataType::Binary, "ab", "6162"),
        (DataType::Date32, "1 March 2024", "2024-03-01"),
        (DataType::Time64(TimeUnit::Microsecond), "5:45 PM", "17:45:00"),
        (TIMESTAMP, "1969-07-15 00:00:00.1234567", "1969-07-15T00:00:00.123456"),
        (DataType::Interval(IntervalUnit::MonthDayNano), "1 month -2 days 3 hours", "1 mons -2 days 3 hours"),
    ];
    for (data_type, text, value) in cases {
        assert_eq!(read(&data_type, &[], text).as_deref(), Ok(value));
        assert_eq!(read(&data_type, &[("null_literal", "-")], "-").as_deref(), Ok("NULL"));
    }
}

#[test]
fn offsets_are_converted_to_utc() {
    let zoned = DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()));
    for text in
        ["2024-03-01T08:15+09:00", "2024-02-29T23:15:00Z", "2024-02-29 17:45:00-05:30", "01/Mar/2024:00:15:00 +0100"]
    {
        assert_eq!(read(&zoned, &[], text).as_deref(), Ok("2024-02-29T23:15:00Z"));
    }
}

#[test]
fn options_settle_what_is_ambiguous() {
    let german: Pairs = &[("decimal_separator", ","), ("thousands_separator", ".")];
    let cases: [(DataType, &str, Pairs, &str); 7] = [
        (TIMESTAMP, "5000", &[("timestamp_unit", "ms")], "1970-01-01T00:00:05"),
        (TIMESTAMP, "1.5", &[("timestamp_unit", "s")], "1970-01-01T00:00:01.500"),
        (TIMESTAMP, "01/02/24 10:00", &[("timestamp_format", "%d/%m/%y %H:%M")], "2024-02-01T10:00:00"),
        (DataType::Date32, "01.02.2024", &[("date_format", "%d.%m.%Y")], "2024-02-01"),
        (DataType::Float64, "1.234,5", german, "1234.5"),
        (BIGINT, "5.000", german, "5000"),
        (BIGINT, "N/A", &[("null_literal", "N/A")], "NULL"),
    ];
    for (data_type, text, options, value) in cases {
        assert_says(read(&data_type, &[], text).unwrap_err(), options[0].0);
        assert_eq!(read(&data_type, options, text).as_deref(), Ok(value));
    }
}

#[test]
fn nothing_wraps_or_is_bent_to_fit() {
    let cases: [(DataType, &str, Pairs, &str); 10] = [
        (DataType::Int8, "128", &[], "out of range"),
        (DataType::UInt64, "-1", &[], "out of range"),
        (BIGINT, "9223372036854775808", &[], "out of range"),
        (BIGINT, "1.5", &[], "not an integer"),
        (DataType::Float32, "1e39", &[], "out of range"),
        (DataType::Decimal128(3, 1), "100", &[], "precision"),
        (DataType::Float64, "1.5", &[("decimal_separator", ",")], "has a point"),
        (DataType::Date32, "2023-02-29", &[], "not a valid"),
        (TIMESTAMP, "2024-03-01 08:15:00 EST", &[], "not a valid"),
        (TIMESTAMP, "1709280900000", &[("timestamp_unit", "s")], "check timestamp_unit"),
    ];
    for (data_type, text, options, words) in cases {
        assert_says(read(&data_type, options, text).unwrap_err(), words);
    }
}

#[test]
fn integers_of_every_length_are_exact() {
    for text in (1..=18).flat_map(|length| [&"987654321098765432"[..length], &"999999999999999999"[..length]]) {
        assert_eq!(read(&BIGINT, &[], text).as_deref(), Ok(text));
        for (at, noise) in (0..text.len()).flat_map(|at| [(at, ":"), (at, "/"), (at, "é")]) {
            assert!(read(&BIGINT, &[], &[&text[..at], noise, &text[at + 1..]].concat()).is_err());
        }
    }
}

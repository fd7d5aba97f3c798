//! Damaged input, made from seeds.

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};

use crate::harness::*;

fn damage(sample: &str, seed: u64) -> Vec<u8> {
    const NOISE: &[u8] = b"\"\"\",,\n\n\r {}[]:\\-+.eE0199\xff\xc3\xa9\0";
    let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), sample.repeat(4).into_bytes());
    for _ in 0..random.usize(1..12) {
        let at = random.usize(..bytes.len() - 1);
        let (removed, added) = (random.usize(..2), random.usize(..3));
        bytes.splice(at..at + removed, (0..added).map(|_| NOISE[random.usize(..NOISE.len())]));
    }
    bytes
}

#[test]
fn no_damage_causes_a_panic_or_an_invalid_array() {
    let columns = [
        ("a", DataType::Int16),
        ("b", TEXT),
        ("c", TIMESTAMP),
        ("d", DataType::Decimal128(9, 2)),
        ("e", DataType::Interval(IntervalUnit::MonthDayNano)),
        ("f", DataType::Time64(TimeUnit::Microsecond)),
    ];
    let csv =
        "a,b,c,d,e,f\n1,\"é \"\"long enough\"\"\",2024-02-29 17:45:00.5-05:30,1.5e2,1.5 years 2 days,17:45:00.25\n";
    let json = "{\"a\":1,\"b\":[\"é\\u00e9\"],\"c\":1709280900.5,\"d\":1.5,\"e\":\"2 days\",\"f\":\"5:45 PM\"}\n";
    for (format, sample) in [("csv", csv), ("json", json)] {
        let read = |seed| decode(&columns, &[("format", format), ("timestamp_unit", "s")], damage(sample, seed));
        assert!((0..2000).filter_map(|seed| read(seed).ok()).map(|seen| seen.rows.len()).sum::<usize>() > 500);
    }
}

#[test]
fn where_csv_is_cut_changes_nothing() {
    let columns = [("a", TEXT), ("b", TEXT), ("@line_number", BIGINT)];
    for seed in 0..200 {
        let options: Pairs =
            &[("format", "csv"), ("header", "false"), ("trim", if seed % 2 == 0 { "true" } else { "false" })];
        let bytes = damage("\"a\nb\",\"c\"\"\n\"\nd, \"e,\"\n", seed);
        let folder = Folder::new();
        folder.write("in", "");
        let mut run = folder.source("in", &columns, &[options, &[("follow", "true")]].concat());
        let mut rows = Vec::new();
        for piece in bytes.chunks(7) {
            folder.append("in", piece);
            rows.extend(run.read().unwrap().rows);
        }
        rows.extend(folder.source("in", &columns, options).after(&run).read().unwrap().rows);
        assert_eq!(rows, decode(&columns, options, &bytes).unwrap().rows, "seed {seed}");
    }
}

#[test]
fn a_line_is_taken_for_json_exactly_if_a_plain_parser_takes_it() {
    let inner = DataType::Struct(vec![Field::new("b", DataType::new_list(TEXT, true), true)].into());
    let columns = [("@line_number", BIGINT), ("a", TEXT), ("in", inner)];
    for seed in 0..2000 {
        let bytes =
            [&b"{}\n"[..], &damage("{\"a\":1, \"in\":{\"b\":[2,\"c\"],\"d\":{}},\"e\" :null}\n", seed)].concat();
        let seen = decode(&columns, &[("format", "json")], &bytes).unwrap();
        let is_json = |number: usize| {
            let line = bytes.split(|&byte| byte == b'\n').nth(number - 1).unwrap();
            jiter::JsonValue::parse(line, true).is_ok()
        };
        assert!(seen.rows.iter().all(|row| is_json(row.split('|').next().unwrap().parse().unwrap())), "seed {seed}");
        for (reject, line) in seen.rejects.iter().zip(seen.rejected_lines()) {
            assert!(!reject.reason.starts_with("not valid") || !is_json(line), "seed {seed}");
        }
    }
}

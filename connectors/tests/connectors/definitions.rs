use std::time::Duration;

use tine_connectors::{Source, SpecError};

use crate::harness::*;

fn define(options: Pairs) -> Result<Source, SpecError> {
    Source::new(spec(
        &[("a", TEXT), ("b", BIGINT)],
        &[&[("connector", "file"), ("path", "x.csv.gz")], options].concat(),
    ))
}

#[test]
fn mistakes_point_at_their_option_and_suggest_a_fix() {
    let cases: [(Pairs, &str, &str); 9] = [
        (&[("connector", "fiel")], "connector", "did you mean 'file'?"),
        (&[("connector", "pulsar"), ("topic", "t")], "connector", "the choices are file"),
        (&[("format", "jsn")], "format", "did you mean 'json'?"),
        (&[("delimeter", ";")], "delimeter", "did you mean 'delimiter'?"),
        (&[("csv.field-delimiter", "ab")], "csv.field-delimiter", "one ASCII character"),
        (&[("format", "json"), ("header", "true")], "header", "belongs to 'csv'"),
        (&[("format", "text")], "b", "fills one column"),
        (&[("pattern", "(?<a>.)")], "b", "no group named b"),
        (&[("timestamp_format", "yyyy-MM-dd")], "timestamp_format", "%d/%m/%Y"),
    ];
    for (options, subject, words) in cases {
        let error = define(options).err().unwrap();
        assert_eq!(error.subject.as_deref(), Some(subject));
        assert_says(format!("{error} {:?}", error.hint), words);
    }
    let error = Source::new(spec(&[("@filename", TEXT)], &[("connector", "file"), ("path", "x.txt")])).err().unwrap();
    assert_says(error.hint.unwrap(), "did you mean 'file_name'?");
}

#[test]
fn durations_are_spelt_as_in_flink() {
    for (text, millis) in [("500 ms", 500), ("10s", 10_000), ("1 min", 60_000), ("1 d", 86_400_000)] {
        let source = define(&[("scan.watermark.idle-timeout", text)]).unwrap();
        assert_eq!(source.idle_timeout(), Duration::from_millis(millis));
    }
    assert!(define(&[("scan.watermark.max-future", "99999999999999999 d")]).is_err());
}

#[test]
fn the_signature_covers_decoding_and_nothing_else() {
    let signature = |options: Pairs| define(options).unwrap().decoding_signature();
    assert_eq!(signature(&[("path", "y"), ("format", "CSV"), ("follow", "true"), ("header", "TRUE")]), "csv");
    assert_eq!(signature(&[("csv.field-delimiter", ";")]), "csv delimiter=';'");
    assert_eq!(signature(&[("timestamp_unit", "seconds")]), "csv timestamp_unit='s'");
}

use arrow::datatypes::{DataType, TimeUnit};
use serde_json::{Value, json};
use tine_connectors::{Decoder, SourceSpec};

use crate::harness::*;

/// The first column is the key. Each row begins with its weight.
fn read(columns: &[(&str, DataType)], options: Pairs, events: &[Value]) -> Seen {
    let spec = SourceSpec { key: vec![0], ..spec(columns, &[&[("format", "debezium-json")], options].concat()) };
    let (lines, mut seen) = (events.iter().map(|event| format!("{event}\n")).collect::<String>(), Seen::default());
    Decoder::new(&spec).unwrap().decode("input", lines.into(), &mut seen).unwrap();
    let weights = seen.batches.iter().flat_map(|batch| batch.each_weight());
    seen.rows = weights.zip(&seen.rows).map(|(weight, row)| format!("{weight:+} {row}")).collect();
    seen
}

fn one(data_type: DataType, options: Pairs, schema: Option<Value>, value: Value) -> Result<String, String> {
    let mut event = json!({"op": "c", "after": {"id": 1, "v": value}});
    if let Some(mut schema) = schema {
        schema["field"] = "v".into();
        event = json!({"schema": {"fields": [{"field": "after", "fields": [schema]}]}, "payload": event});
    }
    let mut seen = read(&[("id", BIGINT), ("v", data_type)], options, &[event]);
    seen.rows.pop().map(|row| row["+1 1|".len()..].into()).ok_or_else(|| seen.rejects.remove(0).reason)
}

#[test]
fn events_become_upserts_and_deletes() {
    let events = [
        json!({"op": "r", "before": null, "after": {"ID": 1, "payload": "a"}, "source": {"snapshot": "true"}}),
        json!({"op": "u", "before": null, "after": {"id": 1, "payload": "b"}}),
        json!({"op": "u", "before": {"id": 1, "payload": "b"}, "after": {"id": 1, "payload": "c"}}),
        json!({"op": "u", "before": {"id": 1}, "after": {"id": 2, "payload": "c"}}),
        json!({"schema": null, "payload": {"op": "d", "before": {"id": 2, "payload": null}, "after": null}}),
        json!({"schema": null, "payload": null}),
        json!({"op": "m"}),
        json!({"op": "t"}),
        json!({"id": 3}),
        json!({"op": "d", "before": null}),
        json!({"op": "u", "after": {"id": 4, "payload": "__debezium_unavailable_value"}}),
    ];
    let seen = read(&[("id!", BIGINT), ("payload!", TEXT)], &[], &events);
    assert_eq!(seen.rows, ["+1 1|a", "+1 1|b", "+1 1|c", "-1 1|NULL", "+1 2|c", "-1 2|NULL"]);
    assert_eq!(seen.rejected_lines(), [8, 9, 10, 11]);
    assert_says(&seen.rejects[3].reason, "REPLICA IDENTITY FULL");
    let keyless = Decoder::new(&spec(&[("id", BIGINT)], &[("format", "debezium-json")]));
    assert_says(keyless.err().unwrap(), "needs a key");
}

#[test]
fn the_schema_says_how_a_value_is_spelt() {
    let time = DataType::Time64(TimeUnit::Microsecond);
    let cases = [
        ("Date", DataType::Date32, json!(19783), "2024-03-01"),
        ("IsoDate", DataType::Date32, json!("2024-03-01Z"), "2024-03-01"),
        ("Date", TEXT, json!(-1), "1969-12-31"),
        ("Time", time.clone(), json!(61_500), "00:01:01.500"),
        ("MicroTime", time.clone(), json!(61_500_000), "00:01:01.500"),
        ("ZonedTime", time, json!("10:15:30Z"), "10:15:30"),
        ("Timestamp", TIMESTAMP, json!(5000), "1970-01-01T00:00:05"),
        ("MicroTimestamp", TIMESTAMP, json!(5000), "1970-01-01T00:00:00.005"),
        ("NanoTimestamp", TIMESTAMP, json!(-1), "1969-12-31T23:59:59.999999"),
        ("ZonedTimestamp", TIMESTAMP, json!("2024-03-01T08:15:00+09:00"), "2024-02-29T23:15:00"),
    ];
    for (name, data_type, value, expected) in cases {
        let schema = json!({"name": format!("io.debezium.time.{name}")});
        assert_eq!(one(data_type, &[("timestamp_unit", "s")], Some(schema), value).unwrap(), expected, "{name}");
    }
    let decimal =
        json!({"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}});
    assert_eq!(one(DataType::Decimal128(9, 3), &[], Some(decimal.clone()), json!("z8c=")).unwrap(), "-123.450");
    assert_eq!(one(TEXT, &[], Some(decimal), json!("MDk=")).unwrap(), "123.45");
    assert_eq!(one(DataType::Float64, &[], None, json!({"scale": 1, "value": "MDk="})).unwrap(), "1234.5");
    assert_eq!(one(DataType::Binary, &[], None, json!("AP8=")).unwrap(), "00ff");
}

#[test]
fn without_a_schema_nothing_is_guessed() {
    let read = |options, value| one(DataType::Decimal128(12, 2), options, None, value);
    assert_says(read(&[], json!("1234")).unwrap_err(), "may be a decimal in base64");
    assert_eq!(read(&[("debezium-json.decimal-handling-mode", "string")], json!("1234")).unwrap(), "1234.00");
    assert_eq!(read(&[("debezium-json.decimal-handling-mode", "precise")], json!("1234")).unwrap(), "-26588.24");
    assert_eq!(read(&[], json!("12.5")).unwrap(), "12.50");
    assert_says(one(TIMESTAMP, &[], None, json!(5000)).unwrap_err(), "timestamp_unit");
    assert_says(one(DataType::Time64(TimeUnit::Microsecond), &[], None, json!(5000)).unwrap_err(), "no stated unit");
    assert_eq!(one(DataType::Date32, &[], None, json!(19783)).unwrap(), "2024-03-01");
}

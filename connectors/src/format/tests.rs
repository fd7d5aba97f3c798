//! Messages, which no connector gives without a server. The registry here is a mock of the REST API.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use serde_json::{Value, json};
use tine_runtime::{Batch, Failure, Output, Reject};

use super::typed::{TIME, TIMESTAMP};
use super::*;
use crate::encode::{Encoding, text_writer};
use crate::{Fault, SinkSpec};

const TEXT: DataType = DataType::Utf8View;
type Pairs<'a> = &'a [(&'a str, &'a str)];

#[derive(Debug, Default)]
struct Seen {
    rows: Vec<String>,
    rejects: Vec<String>,
    last: Batch,
}

impl Output for Seen {
    fn emit(&mut self, batch: Batch) -> Result<(), Failure> {
        batch.columns.iter().try_for_each(|column| column.to_data().validate_full())?;
        for row in 0..batch.len {
            let mut text = format!("{:+}", batch.weight(row));
            for column in &batch.columns {
                text.push('|');
                text_writer(column)(row, &mut text);
            }
            self.rows.push(text);
        }
        self.last = batch;
        Ok(())
    }

    fn reject(&mut self, reject: Reject) {
        self.rejects.push(format!("{}: {}", reject.position.unwrap(), reject.reason));
    }
}

fn map(options: Pairs) -> BTreeMap<String, String> {
    options.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

/// A column whose name begins with `@` is metadata.
fn format(columns: &[(&str, DataType)], key: &[usize], options: Pairs) -> Arc<MessageFormat> {
    let column = |(name, data_type): &(&str, DataType)| SourceColumn {
        name: name.to_string(),
        data_type: data_type.clone(),
        not_null: false,
        metadata: name.strip_prefix('@').map(String::from),
    };
    let (name, options, columns) = ("s".into(), map(options), columns.iter().map(column).collect());
    let (shown_path, secrets, is_inferred) = Default::default();
    let spec = SourceSpec { name, options, columns, key: key.into(), is_inferred, shown_path, secrets };
    let metadata = [("key", Meta::Key), ("offset", Meta::Offset)];
    MessageFormat::new(&spec, &Options::new(&spec.options).unwrap(), "test", &metadata).unwrap()
}

/// Each message is a key and a value. An empty value is a tombstone.
fn read<T: AsRef<[u8]>>(format: &Arc<MessageFormat>, pairs: &[(T, T)]) -> Result<Seen, Fault> {
    let (mut messages, mut seen) = (Messages::default(), Seen::default());
    for ((key, value), offset) in pairs.iter().zip(0..) {
        let (key, value) = (Some(key.as_ref()), Some(value.as_ref()).filter(|value| !value.is_empty()));
        messages.push(Message { value, key, offset, label: "topic", ..Message::default() });
    }
    format.split(&vec![true; format.format.columns.len()], messages)?.read(&mut seen).unwrap();
    Ok(seen)
}

fn write(columns: &[(&str, DataType)], options: Pairs, batch: &Batch) -> Vec<(Vec<u8>, Vec<u8>)> {
    let fields = columns.iter().map(|(name, of)| Field::new(*name, of.clone(), true));
    let (schema, secrets) = (Arc::new(Schema::new(fields.collect::<Vec<_>>())), Default::default());
    let spec = SinkSpec {
        name: "s".into(),
        options: map(&[options, &[("connector", "kafka")]].concat()),
        secrets,
        schema,
        key: None,
        is_append_only: true,
    };
    let encoding = Encoding::new(&spec, &Options::new(&spec.options).unwrap(), "json").unwrap();
    let rows = RecordBatch::try_new(spec.schema.clone(), batch.columns.clone()).unwrap();
    let append = encoding.rows(&rows, false).unwrap();
    let message = |row| {
        let mut value = Vec::new();
        append(row, &mut value);
        (Vec::new(), value)
    };
    (0..batch.len).map(message).collect()
}

/// Gives these answers in turn, and its URL. Where one says `POSTED`, it gives the schema that was last registered.
fn registry(answers: Vec<(u16, Value)>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, mut posted) = (format!("http://{}", listener.local_addr().unwrap()), Vec::new());
    std::thread::spawn(move || {
        for (status, answer) in answers {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            let head: Vec<_> = (&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            (&mut stream).take(length.unwrap_or(0)).read_to_end(&mut posted).unwrap();
            let body = if answer == "POSTED" { String::from_utf8(posted.clone()).unwrap() } else { answer.to_string() };
            write!(stream.get_mut(), "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{body}").unwrap();
        }
    });
    url
}

#[test]
fn a_tombstone_deletes_its_key_however_that_is_written() {
    let columns = [("n", DataType::Int64), ("id", TEXT), ("@offset", DataType::Int64)];
    let messages = [("", "{\n\"n\": 4,\n\"id\": \"p\"}"), ("p", ""), ("\"q\"", ""), ("{\"id\":\"r\"}", ""), ("{", "")];
    let seen = read(&format(&columns, &[1], &[]), &messages).unwrap();
    assert_eq!(seen.rows, ["+1|4|p|0", "-1||p|1", "-1||q|2", "-1||r|3"]);
    assert!(matches!(&seen.rejects[..], [reject] if reject.starts_with("topic[0]@4: a tombstone's key")), "{seen:?}");
    assert_eq!(read(&format(&columns, &[], &[]), &messages).unwrap().rows, ["+1|4|p|0"]);
    let csv = format(&[("a", TEXT), ("b", TEXT), ("c", TEXT)], &[2, 0], &[("format", "csv")]);
    assert_eq!(read(&csv, &[("", "1,2,3"), ("3,1", "")]).unwrap().rows, ["+1|1|2|3", "-1|1||3"]);
    let keyed = format(&[("@key", TEXT), ("v", DataType::Binary)], &[0], &[]);
    let seen = read::<&[u8]>(&keyed, &[(b"\xff", b"\xfe"), (b"k", b"")]).unwrap();
    assert_eq!(seen.rows, ["+1|\\xff|\\xfe", "-1|k|"]);
}

#[test]
fn what_is_written_reads_back() {
    let columns = [
        ("id", DataType::Int32),
        ("big", DataType::UInt64),
        ("text", TEXT),
        ("ok", DataType::Boolean),
        ("x", DataType::Float32),
        ("price", DataType::Decimal128(9, 2)),
        ("day", DataType::Date32),
        ("time", TIME),
        ("at", TIMESTAMP),
        ("bytes", DataType::Binary),
        ("list", DataType::new_list(DataType::Int64, true)),
        ("user", DataType::Struct(vec![Field::new("name", TEXT, true)].into())),
    ];
    let full = r#"{"id":1,"big":18446744073709551615,"text":"a,\"b\"\n","ok":true,"x":0.1,"price":-1.29,"day":"1969-12-31",
        "time":"17:45:00.5","at":"2024-03-01T08:15:00.000001","bytes":"\\x00ff","list":[1,null],"user":{"name":"é"}}"#;
    let url = registry(vec![(200, json!({"id": 7})), (200, "POSTED".into())]);
    let formats: [(Pairs, usize); 5] = [
        (&[("format", "json")], 12),
        (&[("format", "csv")], 10),
        (&[("format", "debezium-json")], 12),
        (&[("format", "debezium-json"), ("debezium-json.schema-include", "true")], 10),
        (&[("format", "avro-confluent"), ("avro-confluent.url", &url), ("avro-confluent.subject", "s")], 12),
    ];
    for (options, width) in formats {
        let columns = &columns[..width];
        let first = read(&format(columns, &[], &[]), &[("", full), ("", r#"{"id":2,"price":1.28}"#)]).unwrap();
        let again = read(&format(columns, &[0], options), &write(columns, options, &first.last)).unwrap();
        assert_eq!((again.rows.len(), again.rows, again.rejects), (2, first.rows, Vec::new()), "{options:?}");
    }
}

#[test]
fn avro_waits_for_its_registry_and_follows_fields_by_name() {
    let schema = |fields: Value| json!({"type": "record", "name": "r", "fields": fields}).to_string();
    let old = schema(json!([{"name": "Name", "type": "string"}, {"name": "n", "type": "int"}]));
    let new = schema(json!([{"name": "count", "aliases": ["n"], "type": "long"}, {"name": "name", "type": "colour"}]));
    let url = registry(vec![
        (503, json!({})),
        (200, json!({"schema": old})),
        (200, json!({"schema": new, "references": [{"name": "colour", "subject": "c", "version": 1}]})),
        (200, json!({"schema": r#"{"type": "enum", "name": "colour", "symbols": ["RED", "BLUE"]}"#})),
        (404, json!({"error_code": 40403, "message": "Schema not found"})),
        (401, json!({})),
    ]);
    let options = [("format", "avro-confluent"), ("avro-confluent.url", &url)];
    let format = format(&[("name", TEXT), ("n", DataType::Int64), ("later", TEXT)], &[], &options);
    let values: [&[u8]; 5] =
        [b"\0\0\0\0\x01\x02a\x06", b"\0\0\0\0\x02\x08\x02", b"\0\0\0\0\x03", b"{}", b"\0\0\0\0\x01\x7e"];
    let messages = values.map(|value| (&b""[..], value));
    assert!(matches!(read(&format, &messages), Err(Fault::Outage(_))));
    let seen = read(&format, &messages).unwrap();
    assert_eq!((seen.rows, seen.rejects.len()), (vec!["+1|a|3|".into(), "+1|BLUE|4|".into()], 3));
    assert_eq!(read(&format, &messages[..2]).unwrap().rows.len(), 2, "schemas are cached");
    assert!(matches!(read(&format, &messages[2..3]), Err(Fault::Fatal(why)) if why.contains("401")));
    assert!(matches!(read(&format, &messages[2..3]), Err(Fault::Outage(_))));
}

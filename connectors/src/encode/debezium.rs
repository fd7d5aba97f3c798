//! Writes change events. An update is a delete and then a create, as Flink writes it.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Fields};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::values::{Writer, json_members, json_writer, text_writer};

pub struct Debezium {
    /// Kafka Connect's description of an event, if each is to have it.
    schema: Option<String>,
}

impl Debezium {
    pub fn new(fields: &Fields, includes_schema: bool) -> Self {
        let row = |part| {
            let fields = fields.iter().map(
                |field| json!({ "type": connect_type(field.data_type()), "optional": true, "field": field.name() }),
            );
            json!({ "type": "struct", "fields": fields.collect::<Value>(), "optional": true, "field": part })
        };
        let parts = [row("before"), row("after"), json!({ "type": "string", "optional": false, "field": "op" })];
        Self { schema: includes_schema.then(|| json!({ "type": "struct", "fields": parts }).to_string()) }
    }

    pub fn rows<'a>(&'a self, rows: &'a RecordBatch, is_retraction: bool) -> Writer<'a> {
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let object = json_members(names, rows.columns().iter().map(|array| self.value(array)));
        let (start, end) = match is_retraction {
            true => (r#"{"before":"#, r#","after":null,"op":"d"}"#),
            false => (r#"{"before":null,"after":"#, r#","op":"c"}"#),
        };
        Box::new(move |row, out| {
            out.extend(self.schema.iter().flat_map(|schema| [r#"{"schema":"#, schema, r#","payload":"#]));
            out.push_str(start);
            object(row, out);
            out.extend([end, if self.schema.is_some() { "}" } else { "" }]);
        })
    }

    fn value<'a>(&self, array: &'a dyn Array) -> Writer<'a> {
        let of = array.data_type();
        let text: Writer = match connect_type(of) {
            "bytes" => Box::new(|row, out| BASE64_STANDARD.encode_string(array.as_binary::<i32>().value(row), out)),
            "string" if self.schema.is_some() && (of.is_numeric() || of.is_nested()) => text_writer(array),
            _ => return json_writer(array),
        };
        Box::new(move |row, out| {
            let mut value = String::new();
            text(row, &mut value);
            out.push_str(&Value::from(array.is_valid(row).then_some(value)).to_string());
        })
    }
}

fn connect_type(data_type: &DataType) -> &'static str {
    match data_type {
        DataType::Boolean => "boolean",
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::UInt8 | DataType::UInt16 => "int32",
        DataType::Int64 | DataType::UInt32 => "int64",
        DataType::Float32 | DataType::Float64 => "double",
        DataType::Binary => "bytes",
        _ => "string",
    }
}

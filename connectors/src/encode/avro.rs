//! Writes Avro as Confluent frames it. Every field may be null, so a schema with more columns stays compatible.

use std::sync::OnceLock;

use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Decimal, Schema};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Fields, Float64Type, Int64Type, TimeUnit};
use serde_json::{Value as Json, json};

use super::text_writer;
use crate::options::Options;
use crate::registry::Registry;
use crate::{Fault, SpecError};

pub struct Avro {
    registry: Registry,
    subject: String,
    json: Json,
    schema: Schema,
    id: OnceLock<u32>,
}

impl Avro {
    pub fn new(fields: &Fields, options: &Options, is_key: bool) -> Result<Self, SpecError> {
        let (option, part) =
            if is_key { ("key.avro-confluent.subject", "key") } else { ("avro-confluent.subject", "value") };
        let subject = match (options.text(option), options.text("topic")) {
            (None, Some(topic)) => format!("{topic}-{part}"),
            _ => options.required(option, &format!("events-{part}"))?.into(),
        };
        let json = record("record", fields);
        let schema = Schema::parse(json.clone()).map_err(|error| {
            let error = options.error("format", format!("these columns cannot be written as Avro: {error}"));
            error.hint("with AS, give each a name of letters, digits and _")
        })?;
        Ok(Self { registry: Registry::new(options, is_key)?, subject, json, schema, id: OnceLock::new() })
    }

    /// A message for each row. The schema is registered with the first.
    pub fn encode(&self, rows: &RecordBatch) -> Result<Vec<Vec<u8>>, Fault> {
        let id = self.id.get().map_or_else(|| self.registry.register(&self.subject, &self.json), |id| Ok(*id))?;
        let start = [&[0][..], &self.id.get_or_init(|| id).to_be_bytes()].concat();
        let writer = GenericDatumWriter::builder(&self.schema).build().map_err(Fault::fatal)?;
        let record = records(rows.schema_ref().fields(), rows.columns())?;
        let message = |row| {
            let mut message = start.clone();
            writer.write_value_ref(&mut message, &record(row)).map(|_| message).map_err(Fault::fatal)
        };
        (0..rows.num_rows()).map(message).collect()
    }
}

fn record(name: &str, fields: &Fields) -> Json {
    let fields = fields.iter().enumerate().map(|(at, field)| {
        json!({ "name": field.name(), "type": schema(&format!("{name}_{at}"), field.data_type()), "default": null })
    });
    json!({ "type": "record", "name": name, "fields": fields.collect::<Json>() })
}

/// `name` is for a record, which needs one of its own.
fn schema(name: &str, data_type: &DataType) -> Json {
    let logical = |base, name| json!({ "type": base, "logicalType": name });
    let decimal = |precision: u8, scale: i8| json!({ "type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale });
    let present = match data_type {
        DataType::Boolean => "boolean".into(),
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::UInt8 | DataType::UInt16 => "int".into(),
        DataType::Int64 | DataType::UInt32 => "long".into(),
        DataType::UInt64 => decimal(20, 0),
        DataType::Float32 => "float".into(),
        DataType::Float64 => "double".into(),
        &DataType::Decimal128(precision, scale @ 0..) => decimal(precision, scale),
        DataType::Binary => "bytes".into(),
        DataType::Date32 => logical("int", "date"),
        DataType::Time64(TimeUnit::Microsecond) => logical("long", "time-micros"),
        DataType::Timestamp(TimeUnit::Microsecond, _) => logical("long", "timestamp-micros"),
        DataType::List(item) => json!({ "type": "array", "items": schema(name, item.data_type()) }),
        DataType::Struct(fields) => record(name, fields),
        _ => "string".into(),
    };
    json!(["null", present])
}

type Getter<'a> = Box<dyn Fn(usize) -> Value + 'a>;

fn records<'a>(fields: &'a Fields, arrays: &'a [ArrayRef]) -> Result<Getter<'a>, Fault> {
    let getters = arrays.iter().map(|array| values(array)).collect::<Result<Vec<_>, _>>()?;
    Ok(Box::new(move |row| {
        Value::Record(fields.iter().zip(&getters).map(|(field, get)| (field.name().clone(), get(row))).collect())
    }))
}

/// It has a case for each of [`schema`]'s.
fn values(array: &dyn Array) -> Result<Getter<'_>, Fault> {
    let as_type = |to| cast(array, &to).map_err(Fault::fatal);
    let whole = |value: fn(i64) -> Value| -> Result<Getter, Fault> {
        let numbers = as_type(DataType::Int64)?;
        Ok(Box::new(move |row| value(numbers.as_primitive::<Int64Type>().value(row))))
    };
    let float = |value: fn(f64) -> Value| -> Result<Getter, Fault> {
        let numbers = as_type(DataType::Float64)?;
        Ok(Box::new(move |row| value(numbers.as_primitive::<Float64Type>().value(row))))
    };
    let decimal = |numbers: ArrayRef| -> Getter {
        Box::new(move |row| {
            let number = numbers.as_primitive::<Decimal128Type>().value(row);
            let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
            let shortest = &number.to_be_bytes()[(sign_bits as usize - 1) / 8..];
            Value::Decimal(Decimal::new(shortest).expect("there is at least one byte"))
        })
    };
    let present: Getter = match array.data_type() {
        DataType::Boolean => Box::new(|row| Value::Boolean(array.as_boolean().value(row))),
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::UInt8 | DataType::UInt16 => {
            whole(|number| Value::Int(number as i32))?
        }
        DataType::Int64 | DataType::UInt32 => whole(Value::Long)?,
        DataType::UInt64 => decimal(as_type(DataType::Decimal128(20, 0))?),
        DataType::Float32 => float(|number| Value::Float(number as f32))?,
        DataType::Float64 => float(Value::Double)?,
        DataType::Decimal128(_, 0..) => decimal(array.slice(0, array.len())),
        DataType::Binary => Box::new(|row| Value::Bytes(array.as_binary::<i32>().value(row).into())),
        DataType::Date32 => whole(|days| Value::Date(days as i32))?,
        DataType::Time64(TimeUnit::Microsecond) => whole(Value::TimeMicros)?,
        DataType::Timestamp(TimeUnit::Microsecond, _) => whole(Value::TimestampMicros)?,
        DataType::List(_) => {
            let (ends, item) = (array.as_list::<i32>().offsets(), values(array.as_list::<i32>().values())?);
            Box::new(move |row| Value::Array((ends[row] as usize..ends[row + 1] as usize).map(&item).collect()))
        }
        DataType::Struct(fields) => records(fields, array.as_struct().columns())?,
        _ => {
            let write = text_writer(array);
            Box::new(move |row| {
                let mut text = String::new();
                write(row, &mut text);
                Value::String(text)
            })
        }
    };
    let nulls = array.logical_nulls();
    Ok(Box::new(move |row| match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
        true => Value::Union(0, Box::new(Value::Null)),
        false => Value::Union(1, Box::new(present(row))),
    }))
}

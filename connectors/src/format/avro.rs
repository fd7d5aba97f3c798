//! Avro as Confluent frames it: a zero, the id of the writer's schema in four bytes, and one value.
//!
//! A column is filled from the field of its name, so fields may come, go and change places.

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{NamesRef, RecordField, ResolvedSchema};
use apache_avro::types::Value;
use arrow::datatypes::DataType;
use serde_json::Value as Json;

use super::column::{Column, Flaw, Kind};
use super::infer::{decimal, structure};
use super::json::is_same_word;
use super::typed::{TIME, TIMESTAMP, Typed};
use crate::Fault;
use crate::registry::{Found, Registry};

/// The schemas that some messages name, by their ids.
pub type Schemas = HashMap<u32, Found>;

fn unframe(message: &[u8]) -> Option<(u32, &[u8])> {
    let [0, a, b, c, d, value @ ..] = message else { return None };
    Some((u32::from_be_bytes([*a, *b, *c, *d]), value))
}

pub fn fetch<'m>(registry: &Registry, messages: impl Iterator<Item = &'m [u8]>) -> Result<Schemas, Fault> {
    let mut schemas = Schemas::new();
    for (id, _) in messages.filter_map(unframe) {
        if let std::collections::hash_map::Entry::Vacant(unknown) = schemas.entry(id) {
            unknown.insert(registry.schema(id)?);
        }
    }
    Ok(schemas)
}

pub struct Avro<'a>(HashMap<u32, Result<Written<'a>, String>>);

struct Written<'a> {
    schema: &'a Schema,
    reader: GenericDatumReader<'a>,
    names: NamesRef<'a>,
}

impl<'a> Avro<'a> {
    pub fn new(schemas: &'a Schemas) -> Self {
        let prepare = |schema| -> apache_avro::AvroResult<_> {
            let names = ResolvedSchema::new(schema)?.get_names().clone();
            Ok(Written { schema, reader: GenericDatumReader::builder(schema).build()?, names })
        };
        let written = |found: &'a Found| prepare(found.as_deref()?).map_err(|error| error.to_string());
        Self(schemas.iter().map(|(&id, found)| (id, written(found))).collect())
    }

    pub fn fill(&self, message: &[u8], columns: &mut [Column]) -> Result<(), Flaw> {
        let (id, mut bytes) = unframe(message).ok_or("not Avro with a schema id, which begins with a zero byte")?;
        let written = self.0[&id].as_ref().map_err(String::as_str)?;
        let value =
            written.reader.read_value(&mut bytes).map_err(|error| format!("not Avro of schema {id}: {error}"))?;
        match (written.chosen(&value, written.schema), columns) {
            _ if !bytes.is_empty() => Err(format!("not Avro of schema {id}: bytes are left over").into()),
            ((Value::Record(values), Schema::Record(record)), columns) => {
                written.record(values, &record.fields, columns)
            }
            ((value, schema), [column]) => written.value(value, schema, column),
            _ => Err(format!("schema {id} is not a record, so it fills only one column").into()),
        }
    }

    /// Those of the newest schema.
    pub fn columns(&self) -> Result<Vec<(String, DataType)>, String> {
        let newest = self.0.iter().max_by_key(|(id, written)| (written.is_ok(), **id));
        let written = newest.ok_or("no message begins with a schema id")?.1.as_ref()?;
        Ok(match nullable(written.schema) {
            Schema::Record(record) => written.field_types(&record.fields, false),
            other => vec![("value".into(), written.data_type(other, false))],
        })
    }
}

/// The schema less its null.
fn nullable(schema: &Schema) -> &Schema {
    let Schema::Union(union) = schema else { return schema };
    match union.variants() {
        [Schema::Null, only] | [only, Schema::Null] | [only] => only,
        _ => schema,
    }
}

impl<'a> Written<'a> {
    /// Looks through unions and names.
    fn chosen<'v>(&self, value: &'v Value, schema: &'a Schema) -> (&'v Value, &'a Schema) {
        match (value, schema) {
            (Value::Union(at, value), Schema::Union(union)) => self.chosen(value, &union.variants()[*at as usize]),
            (_, Schema::Ref { name }) => (value, self.names.get(name).copied().unwrap_or(schema)),
            _ => (value, schema),
        }
    }

    fn record(
        &self,
        values: &[(String, Value)],
        fields: &'a [RecordField],
        columns: &mut [Column],
    ) -> Result<(), Flaw> {
        columns.iter_mut().try_for_each(|column| {
            let is_like = |field: &RecordField| {
                [&field.name].into_iter().chain(&field.aliases).any(|name| is_same_word(name, column.key))
            };
            let exact = fields.iter().position(|field| field.name == column.key);
            match exact.or_else(|| fields.iter().position(is_like)) {
                Some(at) => self.value(&values[at].1, &fields[at].schema, column),
                None => column.push_null(),
            }
        })
    }

    fn value(&self, value: &Value, schema: &'a Schema, column: &mut Column) -> Result<(), Flaw> {
        match (self.chosen(value, schema), column.kind) {
            ((Value::Null, _), _) => column.push_null(),
            ((Value::String(text), _), _) => column.push_string(text),
            ((Value::Long(number), _), _) if column.try_integer(*number) => Ok(()),
            ((Value::Record(values), Schema::Record(record)), Kind::Struct) => {
                self.record(values, &record.fields, &mut column.children).map(|()| column.push_nested())
            }
            ((Value::Array(items), Schema::Array(array)), Kind::List) => {
                items.iter().try_for_each(|item| self.value(item, &array.items, &mut column.children[0]))?;
                column.push_nested();
                Ok(())
            }
            ((value @ (Value::Record(_) | Value::Array(_) | Value::Map(_)), schema), _) => {
                column.push_plain(&self.json(value, schema)?.to_string())
            }
            ((value, schema), _) => scalar(value, schema).map_err(|flaw| column.refuse(&flaw))?.push(column),
        }
    }

    fn json(&self, value: &Value, schema: &'a Schema) -> Result<Json, Flaw> {
        let member = |name: &String, value, schema| Ok((name.clone(), self.json(value, schema)?));
        match self.chosen(value, schema) {
            (Value::Null, _) => Ok(Json::Null),
            (Value::Array(items), Schema::Array(array)) => items.iter().map(|it| self.json(it, &array.items)).collect(),
            (Value::Record(values), Schema::Record(record)) => values
                .iter()
                .zip(&record.fields)
                .map(|((name, value), field)| member(name, value, &field.schema))
                .collect(),
            (Value::Map(values), Schema::Map(map)) => {
                let sorted: std::collections::BTreeMap<_, _> = values.iter().collect();
                sorted.into_iter().map(|(name, value)| member(name, value, &map.types)).collect()
            }
            // A decimal is a string, which keeps all of its digits.
            (value, schema) => Ok(match scalar(value, schema)? {
                Typed::Plain(text) if !matches!(value, Value::Decimal(_) | Value::BigDecimal(_)) => {
                    text.parse().unwrap_or(Json::String(text))
                }
                other => other.text().into(),
            }),
        }
    }

    fn field_types(&self, fields: &[RecordField], is_named: bool) -> Vec<(String, DataType)> {
        fields.iter().map(|field| (field.name.clone(), self.data_type(&field.schema, is_named))).collect()
    }

    /// A name within a named type is not followed, since it may lead back to itself. What has no type here is JSON text.
    fn data_type(&self, schema: &Schema, is_named: bool) -> DataType {
        match nullable(schema) {
            Schema::Boolean => DataType::Boolean,
            Schema::Int => DataType::Int32,
            Schema::Long => DataType::Int64,
            Schema::Float => DataType::Float32,
            Schema::Double => DataType::Float64,
            Schema::Bytes | Schema::Fixed(_) => DataType::Binary,
            Schema::Decimal(of) => decimal(Some(usize::from(of.precision) as i64), Some(of.scale as i64)),
            Schema::Date => DataType::Date32,
            Schema::TimeMillis | Schema::TimeMicros => TIME,
            Schema::TimestampMillis | Schema::TimestampMicros | Schema::TimestampNanos => TIMESTAMP,
            Schema::LocalTimestampMillis | Schema::LocalTimestampMicros | Schema::LocalTimestampNanos => TIMESTAMP,
            Schema::Array(array) => DataType::new_list(self.data_type(&array.items, is_named), true),
            Schema::Record(record) => structure(self.field_types(&record.fields, is_named)),
            Schema::Ref { name } if !is_named => {
                self.names.get(name).map_or(DataType::Utf8View, |named| self.data_type(named, true))
            }
            _ => DataType::Utf8View,
        }
    }
}

fn scalar(value: &Value, schema: &Schema) -> Result<Typed, Flaw> {
    Ok(match (value, schema) {
        (Value::Boolean(value), _) => Typed::Plain(value.to_string()),
        (Value::Int(value), _) => Typed::Plain(value.to_string()),
        (Value::Long(value), _) => Typed::Plain(value.to_string()),
        (Value::Float(value), _) => Typed::Plain(value.to_string()),
        (Value::Double(value), _) => Typed::Plain(value.to_string()),
        (Value::BigDecimal(value), _) => Typed::Plain(value.to_string()),
        (Value::Decimal(value), Schema::Decimal(of)) => {
            Typed::decimal(&Vec::try_from(value).map_err(|error| error.to_string())?, of.scale as i64)?
        }
        (Value::String(text) | Value::Enum(_, text), _) => Typed::Text(text.clone()),
        (Value::Uuid(value), _) => Typed::Text(value.to_string()),
        (Value::Bytes(bytes) | Value::Fixed(_, bytes), _) => Typed::Bytes(bytes.clone()),
        (Value::Date(days), _) => Typed::Date((*days).into()),
        (Value::TimeMillis(count), _) => Typed::Time(i64::from(*count) * 1000),
        (Value::TimeMicros(count), _) => Typed::Time(*count),
        (Value::TimestampMillis(count) | Value::LocalTimestampMillis(count), _) => {
            Typed::Timestamp(count.saturating_mul(1000))
        }
        (Value::TimestampMicros(count) | Value::LocalTimestampMicros(count), _) => Typed::Timestamp(*count),
        (Value::TimestampNanos(count) | Value::LocalTimestampNanos(count), _) => {
            Typed::Timestamp(count.div_euclid(1000))
        }
        (Value::Duration(span), _) => {
            let [months, days, millis]: [u32; 3] = [span.months().into(), span.days().into(), span.millis().into()];
            Typed::Text(format!("{months} months {days} days {millis} milliseconds"))
        }
        _ => return Err("the value is not what its schema says".into()),
    })
}

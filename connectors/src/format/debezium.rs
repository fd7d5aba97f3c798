//! Debezium's change events, as Kafka Connect writes them in JSON.
//!
//! Only the schema says what unit a time is in, or whether a string is a decimal in base64. Without
//! it, a value that could mean two things is refused.

use std::borrow::Cow;
use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::value::RawValue;
use tine_runtime::Failure;

use super::column::{Column, Flaw, Kind};
use super::json::{self, is_same_word};
use super::rows::{Records, Rows};
use super::typed::{TIME, TIMESTAMP, Typed};
use crate::SpecError;
use crate::options::Options;

pub const DECIMALS: &str = "debezium-json.decimal-handling-mode";
/// What PostgreSQL's connector writes for a large value that an update left as it was.
const UNAVAILABLE: &[u8] = b"__debezium_unavailable_value";
const VARIABLE_SCALE: &str = "io.debezium.data.VariableScaleDecimal";

/// What a string in a column of numbers is, if there is no schema.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decimals {
    Unsaid,
    Base64,
    Digits,
}

impl Decimals {
    pub fn new(options: &Options) -> Result<Self, SpecError> {
        // A schema is used whenever there is one.
        options.flag("debezium-json.schema-include")?;
        let modes = [("precise", Self::Base64), ("string", Self::Digits), ("double", Self::Digits)];
        Ok(options.choice(DECIMALS, &modes)?.unwrap_or(Self::Unsaid))
    }
}

type Object<'a> = BTreeMap<Cow<'a, str>, &'a RawValue>;

#[derive(Deserialize)]
pub struct Event<'a> {
    #[serde(borrow)]
    pub before: Option<Object<'a>>,
    #[serde(borrow)]
    pub after: Option<Object<'a>>,
    op: Cow<'a, str>,
}

/// Kafka Connect's description of a value.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Schema {
    #[serde(rename = "type")]
    kind: String,
    name: Option<String>,
    pub field: String,
    pub fields: Vec<Schema>,
    items: Option<Box<Schema>>,
    parameters: BTreeMap<String, String>,
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str, what: &str) -> Result<T, Flaw> {
    serde_json::from_str(text).map_err(|error| format!("not {what}: {error}").into())
}

fn find<'a>(object: &Object<'a>, name: &str) -> Option<&'a str> {
    let loosely = || object.iter().find(|(key, _)| is_same_word(key, name)).map(|(_, value)| value);
    object.get(name).or_else(loosely).map(|value| value.get())
}

impl Schema {
    pub fn member(&self, name: &str) -> Option<&Self> {
        let find = |is_same: fn(&str, &str) -> bool| self.fields.iter().find(|own| is_same(&own.field, name));
        find(str::eq).or_else(|| find(is_same_word))
    }

    /// The last part of the name of a logical type.
    fn logical(&self) -> &str {
        let prefixes = ["io.debezium.time.", "org.apache.kafka.connect.data."];
        prefixes.iter().find_map(|prefix| self.name.as_ref()?.strip_prefix(prefix)).unwrap_or_default()
    }

    fn parameter(&self, name: &str) -> Option<i64> {
        self.parameters.get(name)?.parse().ok()
    }

    pub fn data_type(&self) -> DataType {
        match (self.logical(), self.kind.as_str()) {
            ("Date" | "IsoDate", _) => DataType::Date32,
            ("Time" | "MicroTime" | "NanoTime" | "IsoTime" | "ZonedTime", _) => TIME,
            ("Timestamp" | "MicroTimestamp" | "NanoTimestamp" | "IsoTimestamp" | "ZonedTimestamp", _) => TIMESTAMP,
            ("Decimal", _) => {
                super::infer::decimal(self.parameter("connect.decimal.precision"), self.parameter("scale"))
            }
            (_, "int8" | "int16" | "int32") => DataType::Int32,
            (_, "int64") => DataType::Int64,
            (_, "float" | "double") => DataType::Float64,
            (_, "boolean") => DataType::Boolean,
            (_, "bytes") => DataType::Binary,
            (_, "array") => DataType::new_list(self.items.as_deref().map_or(DataType::Utf8View, Self::data_type), true),
            _ => DataType::Utf8View,
        }
    }
}

pub struct Debezium<'a> {
    decimals: Decimals,
    /// The last schema and its text, since most events repeat it.
    last: (&'a str, Option<Schema>),
}

impl<'a> Debezium<'a> {
    pub fn new(decimals: Decimals) -> Self {
        Self { decimals, last: ("", None) }
    }

    /// Takes off the envelope of a schema and a payload, if there is one.
    pub fn unwrap(&mut self, text: &'a str) -> Result<(&'a str, Option<&Schema>), Flaw> {
        let object: Object = if text.contains("\"payload\"") { parse(text, "a JSON object")? } else { Object::new() };
        let (Some(schema), Some(payload)) = (object.get("schema"), object.get("payload")) else {
            return Ok((text, None));
        };
        if self.last.0 != schema.get() {
            self.last = (schema.get(), parse(schema.get(), "a Kafka Connect schema")?);
        }
        Ok((payload.get(), self.last.1.as_ref()))
    }

    pub fn decode(&mut self, records: &Records<'a>, rows: &mut Rows<'a>) -> Result<(), Failure> {
        let mut start = 0;
        for (line, number) in records.bytes.split_inclusive(|&byte| byte == b'\n').zip(records.first_line..) {
            self.read(records.text(start..start + line.len()), line, number, rows)?;
            start += line.len();
        }
        Ok(())
    }

    /// An event makes up to two rows: an update that changes the key also deletes the old one.
    pub fn read(&mut self, text: Result<&'a str, Flaw>, raw: &[u8], at: u64, rows: &mut Rows) -> Result<(), Failure> {
        if raw.trim_ascii().is_empty() {
            return Ok(());
        }
        let decimals = self.decimals;
        let opened = text.and_then(|text| self.unwrap(text));
        let (event, schema) = match opened.and_then(|(payload, schema)| Ok((event(payload)?, schema))) {
            Ok((Some(event), schema)) => (event, schema),
            Ok((None, _)) => return Ok(()),
            Err(flaw) => return rows.reject(at, flaw, raw),
        };
        let spelt = |part| Spelt { decimals, schema: schema.and_then(|schema| schema.member(part)) };
        let is_moved = |before, after| {
            rows.key().any(|name| find(before, name).is_some_and(|old| old != "null" && Some(old) != find(after, name)))
        };
        let (old, new) = match (&*event.op, &event.before, &event.after) {
            ("u", Some(before), Some(after)) => (is_moved(before, after).then_some(before), Some(after)),
            ("c" | "r" | "u", _, Some(after)) => (None, Some(after)),
            ("d", Some(before), _) => (Some(before), None),
            // A message that was written to the database's log changes no row.
            ("m", ..) => (None, None),
            ("t", ..) => return rows.reject(at, "the table was truncated, which an event cannot do here".into(), raw),
            (op, ..) => return rows.reject(at, format!("an event with op {op:?} has no row to apply").into(), raw),
        };
        if let Some(old) = old {
            match rows.fill_key(|key, _| spelt("before").object(old, key)) {
                Ok(()) => rows.accept_delete(at)?,
                Err(flaw) => return rows.reject(at, format!("in \"before\", {flaw}").into(), raw),
            }
        }
        match new.map(|new| spelt("after").object(new, &mut rows.columns)) {
            Some(Ok(())) => rows.accept(at),
            Some(Err(flaw)) => rows.reject(at, flaw, raw),
            None => Ok(()),
        }
    }

    pub fn fill_key(&mut self, text: &'a str, key: &mut [Column]) -> Result<(), Flaw> {
        let decimals = self.decimals;
        let (payload, schema) = self.unwrap(text)?;
        Spelt { decimals, schema }.object(&parse(payload, "a JSON object")?, key)
    }
}

/// A payload of null is a tombstone.
pub fn event(payload: &str) -> Result<Option<Event<'_>>, Flaw> {
    parse(payload, "a Debezium event")
}

/// All that is known of how a value is written.
#[derive(Clone, Copy)]
struct Spelt<'s> {
    decimals: Decimals,
    schema: Option<&'s Schema>,
}

impl Spelt<'_> {
    fn object(self, object: &Object, columns: &mut [Column]) -> Result<(), Flaw> {
        columns.iter_mut().try_for_each(|column| {
            let member = Self { schema: self.schema.and_then(|schema| schema.member(column.key)), ..self };
            member.value(find(object, column.key).unwrap_or("null"), column)
        })
    }

    fn value(self, text: &str, column: &mut Column) -> Result<(), Flaw> {
        #[derive(Deserialize)]
        struct Scaled {
            scale: i64,
            value: String,
        }
        let is_variable = self.schema.is_some_and(|schema| schema.name.as_deref() == Some(VARIABLE_SCALE));
        match (text.as_bytes()[0], column.kind) {
            (b'"', _) => self.string(parse(text, "a string")?, column)?.push(column),
            (b'-' | b'0'..=b'9', _) => self.number(text, column.kind).push(column),
            (b'{', kind) if is_variable || kind.is_number() => {
                let Scaled { scale, value } = parse(text, "a decimal").map_err(|flaw| column.refuse(&flaw))?;
                Typed::decimal(&base64(&value, column)?, scale).map_err(|flaw| column.refuse(&flaw))?.push(column)
            }
            (b'{', Kind::Struct) => {
                self.object(&parse(text, "an object")?, &mut column.children).map(|()| column.push_nested())
            }
            (b'[', Kind::List) => {
                let item = Self { schema: self.schema.and_then(|schema| schema.items.as_deref()), ..self };
                let items: Vec<&RawValue> = parse(text, "an array")?;
                items.iter().try_for_each(|value| item.value(value.get(), &mut column.children[0]))?;
                column.push_nested();
                Ok(())
            }
            _ => json::fill_value(text, column),
        }
    }

    fn number(self, text: &str, kind: Kind) -> Typed {
        let (Ok(count), false) = (text.parse::<i64>(), kind.is_number()) else { return Typed::Plain(text.into()) };
        match self.schema.map(Schema::logical) {
            Some("Date") => Typed::Date(count),
            // Whatever its settings, Debezium counts a date in days.
            None if kind == Kind::Date => Typed::Date(count),
            Some("Time") => Typed::Time(count.saturating_mul(1000)),
            Some("MicroTime") => Typed::Time(count),
            Some("NanoTime") => Typed::Time(count.div_euclid(1000)),
            Some("Timestamp") => Typed::Timestamp(count.saturating_mul(1000)),
            Some("MicroTimestamp") => Typed::Timestamp(count),
            Some("NanoTimestamp") => Typed::Timestamp(count.div_euclid(1000)),
            Some("MicroDuration") => Typed::Text(format!("{count} microseconds")),
            _ => Typed::Plain(text.into()),
        }
    }

    fn string(self, mut text: String, column: &Column) -> Result<Typed, Flaw> {
        let decimal = |scale| Typed::decimal(&base64(&text, column)?, scale).map_err(|flaw| column.refuse(&flaw));
        let typed = match (self.schema, column.kind, self.decimals) {
            (Some(schema), ..) if schema.logical() == "Decimal" => {
                decimal(schema.parameter("scale").unwrap_or(i64::MAX))?
            }
            (Some(schema), ..) if schema.kind == "bytes" => Typed::Bytes(base64(&text, column)?),
            (None, Kind::Bytes, _) => Typed::Bytes(base64(&text, column)?),
            (None, Kind::Decimal { scale, .. }, Decimals::Base64) => decimal(scale.into())?,
            (None, kind, Decimals::Unsaid | Decimals::Base64) if kind.is_number() && may_be_base64(&text) => {
                return Err(column.refuse(&format!(
                    "{} may be a decimal in base64, and the event has no schema; set '{DECIMALS}' to 'string', or \
                     to 'precise' with a DECIMAL column of the table's own scale",
                    crate::error::excerpt(&text)
                )));
            }
            (_, Kind::Date | Kind::Time, _) => {
                text.truncate(text.trim_end_matches('Z').len());
                Typed::Text(text)
            }
            _ => Typed::Text(text),
        };
        let is_unavailable = matches!(&typed, Typed::Text(text) if text.as_bytes() == UNAVAILABLE)
            || matches!(&typed, Typed::Bytes(bytes) if bytes == UNAVAILABLE);
        match is_unavailable {
            true => Err(column.refuse("the event leaves out this large value; set REPLICA IDENTITY FULL on the table")),
            false => Ok(typed),
        }
    }
}

fn may_be_base64(text: &str) -> bool {
    text != "Infinity" && BASE64_STANDARD.decode(text).is_ok()
}

fn base64(text: &str, column: &Column) -> Result<Vec<u8>, Flaw> {
    BASE64_STANDARD.decode(text).map_err(|_| column.flaw(text, "is not base64"))
}

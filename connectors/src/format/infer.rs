//! Works out columns from a sample.
//!
//! A type is chosen only if the reader itself takes every sampled value as that type, and nothing
//! would be lost by it. Any other column is text, with a remark if it nearly was something else.

use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field};
use serde_json::{Map, Value};

use super::column::{Column, Flaw};
use super::debezium::{self, Debezium};
use super::typed::{TIME, TIMESTAMP};
use super::{Format, Syntax};
use crate::SourceColumn;
use crate::error::excerpt;

const TEXT: DataType = DataType::Utf8View;
const COLUMNS_MAX: usize = 1000;
/// An object with more keys is a map, and one that lies deeper is not worth a type. Either is JSON text.
const STRUCT_FIELDS_MAX: usize = 100;
const DEPTH_MAX: usize = 8;
/// A longer run of digits is an identifier, as of a card.
const DIGITS_MAX: usize = 15;

#[derive(Clone, Debug, Default)]
pub struct Inferred {
    pub columns: Vec<SourceColumn>,
    pub key: Vec<usize>,
    /// What the user should know of the choices.
    pub remarks: Vec<String>,
}

pub fn decimal(precision: Option<i64>, scale: Option<i64>) -> DataType {
    match (precision.unwrap_or(38), scale.unwrap_or(0)) {
        (precision @ 1..=38, scale @ 0..) if scale <= precision => DataType::Decimal128(precision as u8, scale as i8),
        _ => TEXT,
    }
}

pub fn structure(fields: Vec<(String, DataType)>) -> DataType {
    if !(1..=STRUCT_FIELDS_MAX).contains(&fields.len()) {
        return TEXT;
    }
    DataType::Struct(lowered(fields).into_iter().map(|(name, of)| Field::new(name, of, true)).collect())
}

/// SQL needs no quotes for a name in lower case. Names that differ only in case are kept.
fn lowered(fields: Vec<(String, DataType)>) -> Vec<(String, DataType)> {
    let names: Vec<_> = fields.iter().map(|(name, _)| name.to_lowercase()).collect();
    let is_alone = |lower: &String| names.iter().filter(|other| *other == lower).count() == 1;
    let named = fields.into_iter().zip(&names);
    named.map(|((name, of), lower)| (if is_alone(lower) { lower.clone() } else { name }, of)).collect()
}

pub struct Guesser<'a> {
    format: &'a Format,
    /// The column that has a watermark.
    time_column: Option<&'a str>,
    remarks: Vec<String>,
}

impl<'a> Guesser<'a> {
    pub fn new(format: &'a Format, time_column: Option<&'a str>) -> Self {
        Self { format, time_column, remarks: Vec::new() }
    }

    /// `head` is the start of an input, as UTF-8.
    pub fn of_bytes(mut self, head: &[u8], is_whole: bool) -> Result<Inferred, String> {
        let (_, head) = self.format.after_skipped(head, is_whole)?;
        let fields = match &self.format.syntax {
            Syntax::Csv(csv) => {
                let table = csv.table(head, |text| self.is_value(text))?;
                self.of_table(table.names, &table.rows, table.delimiter)
            }
            Syntax::Json if let Err(shape) = super::json::check_start(head) => return Err(shape),
            _ => {
                let lines = head.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
                self.of_records(lines.filter_map(|line| str::from_utf8(line).ok()).collect())?
            }
        };
        self.finish(fields)
    }

    pub fn of_messages(mut self, messages: Vec<&[u8]>) -> Result<Inferred, String> {
        let fields = match &self.format.syntax {
            Syntax::Avro(registry) => {
                let schemas = super::avro::fetch(registry, messages.into_iter()).map_err(|it| it.to_string())?;
                super::avro::Avro::new(&schemas).columns()?
            }
            Syntax::Csv(csv) => {
                let table = csv.table(&messages.join(&b'\n'), |text| self.is_value(text))?;
                self.of_table(table.names, &table.rows, table.delimiter)
            }
            _ => self.of_records(messages.into_iter().filter_map(|bytes| str::from_utf8(bytes).ok()).collect())?,
        };
        self.finish(fields)
    }

    fn finish(self, fields: Vec<(String, DataType)>) -> Result<Inferred, String> {
        match fields.len() {
            0 => return Err(format!("there is no {} record to learn them from", self.format.syntax.name())),
            1..=COLUMNS_MAX => {}
            _ => return Err(format!("there are more than {COLUMNS_MAX}")),
        }
        let column = |(name, data_type)| SourceColumn::plain(name, data_type);
        Ok(Inferred {
            columns: lowered(fields).into_iter().map(column).collect(),
            key: Vec::new(),
            remarks: self.remarks,
        })
    }

    fn of_records(&mut self, records: Vec<&str>) -> Result<Vec<(String, DataType)>, String> {
        let objects: Vec<Map<String, Value>> = match &self.format.syntax {
            Syntax::Json => records.iter().filter_map(|text| serde_json::from_str(text).ok()).collect(),
            Syntax::Regex(pattern) => {
                let (names, rows) = pattern.table(&records);
                return if rows.is_empty() {
                    Err("no line matches the pattern".into())
                } else {
                    Ok(self.of_table(names, &rows, b','))
                };
            }
            &Syntax::Debezium(decimals) => {
                let mut reader = Debezium::new(decimals);
                for text in records.iter().rev() {
                    if let Ok((payload, Some(schema))) = reader.unwrap(text)
                        && let (Some(row), Ok(_)) = (schema.member("after"), debezium::event(payload))
                    {
                        return Ok(row.fields.iter().map(|field| (field.field.clone(), field.data_type())).collect());
                    }
                }
                let why = "no event has a schema, and without one a date looks like a number and a decimal like text";
                return if records.is_empty() { Ok(Vec::new()) } else { Err(why.into()) };
            }
            _ => return Ok(vec![("line".into(), TEXT)]),
        };
        Ok(self.of_objects(objects.iter(), 0))
    }

    fn of_table(&mut self, names: Vec<Option<String>>, rows: &[Vec<String>], delimiter: u8) -> Vec<(String, DataType)> {
        let mut fields = Vec::new();
        if rows.is_empty() {
            self.remarks.push("there are no rows to learn types from, so every column is TEXT".into());
        }
        for (at, name) in names.into_iter().enumerate() {
            let values: Vec<&str> = rows.iter().map(|row| row[at].as_str()).filter(|it| !self.is_null(it)).collect();
            match name {
                Some(name) => fields.push((name.clone(), self.of_fields(&name, &values, delimiter))),
                None if values.is_empty() => {}
                None => self.remarks.push(format!("field {} has no name in the header, so it is left out", at + 1)),
            }
        }
        fields
    }

    fn is_null(&self, text: &str) -> bool {
        text.trim_ascii().is_empty() || self.format.spelling.null_literal.as_deref() == Some(text)
    }

    /// Whether it is too much like a number or a time to be a column's name.
    fn is_value(&self, text: &str) -> bool {
        text.contains(|c: char| c.is_ascii_digit())
            && (!text.contains(char::is_alphabetic) || self.flaws(&TIMESTAMP, "", &[text]).is_empty())
    }

    /// What the reader would say against each value that it would not take.
    fn flaws(&self, of: &DataType, name: &str, values: &[&str]) -> Vec<Flaw> {
        let input = Buffer::default();
        let mut column = Column::new(name.into(), name, of, false, false, &self.format.spelling, &input);
        values.iter().filter_map(|text| column.push_field(text).err()).collect()
    }

    fn of_fields(&mut self, name: &str, values: &[&str], delimiter: u8) -> DataType {
        let all = |holds: fn(&str) -> bool| values.iter().all(|text| holds(text.trim_ascii()));
        if values.is_empty() || self.time_column == Some(name) {
            return self.first_fit(name, values, &[]);
        }
        if all(|text| text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false")) {
            return DataType::Boolean;
        }
        let is_identifier = |text: &&str| {
            let digits = text.trim_ascii().trim_start_matches('-').as_bytes();
            matches!(digits, [b'0', b'0'..=b'9', ..] | [b'+', ..])
                || digits.len() > DIGITS_MAX && digits.iter().all(u8::is_ascii_digit)
        };
        let spelling = &self.format.spelling;
        let is_whole = |text: &&str| spelling.plain_number(text.trim_ascii()).is_ok_and(|it| !it.contains('.'));
        let numbers: &[DataType] = match () {
            _ if values.iter().any(is_identifier) || !values.iter().any(|text| self.is_value(text)) => &[],
            // Between commas, "1,2" is as likely a list as a number.
            _ if delimiter == b','
                && !spelling.is_stated()
                && values.iter().any(|text| text.contains(',') && !text.contains('.')) =>
            {
                if all(|text| text.chars().all(|c| c.is_ascii_digit() || " ,.-".contains(c))) {
                    let advice = "if it holds numbers, set decimal_separator or thousands_separator";
                    self.remarks.push(format!("column {name} has digits and commas, and is read as TEXT; {advice}"));
                    return TEXT;
                }
                &[]
            }
            _ if values.iter().all(is_whole) => &[DataType::Int64, DataType::Float64],
            _ => &[DataType::Float64],
        };
        let of = self.first_fit(name, values, numbers);
        let doubt = |text: &&str| Some((excerpt(text), spelling.check_between_semicolons(text).err()?));
        if let Some((value, why)) = values.iter().find_map(doubt).filter(|_| delimiter == b';' && of.is_numeric()) {
            self.remarks.push(format!("column {name}: {value} {why}. It is read as TEXT"));
            return TEXT;
        }
        of
    }

    /// The first of `numbers`, or else of the types of time, that takes all the values.
    fn first_fit(&mut self, name: &str, values: &[&str], numbers: &[DataType]) -> DataType {
        if self.time_column == Some(name) {
            return TIMESTAMP;
        }
        let has_clock = values.iter().any(|text| text.contains(':'));
        let is_numeric = values.iter().all(|text| text.trim_ascii().parse::<f64>().is_ok());
        let times: &[DataType] = match has_clock {
            true => &[TIMESTAMP, TIME],
            false if is_numeric => &[],
            false => &[DataType::Date32, TIMESTAMP],
        };
        let tried = numbers.iter().chain(times).map(|of| (of, self.flaws(of, name, values)));
        let Some((of, flaws)) = tried.min_by_key(|(_, flaws)| flaws.len()) else { return TEXT };
        let Some(first) = flaws.first() else { return of.clone() };
        let is_date_like = |text: &&str| {
            let parts: Vec<_> =
                text.trim_ascii().split(' ').next().unwrap_or_default().split(['/', '.', '-']).collect();
            matches!(parts[..], [a, b, c] if a.len() <= 2 && b.len() <= 3 && [2, 4].contains(&c.len())
                && [a, c].iter().all(|part| part.parse::<u16>().is_ok()))
        };
        if values.iter().all(is_date_like) {
            let flaws = self.flaws(times.first().unwrap_or(of), name, values);
            self.remarks.push(format!("{}. It is read as TEXT", flaws.first().unwrap_or(first)));
        } else if 2 * flaws.len() <= values.len()
            || first.contains("_separator") && values.iter().any(|text| text.contains(','))
        {
            self.remarks.push(format!("{first}. It is read as TEXT"));
        }
        TEXT
    }

    fn of_objects<'v>(
        &mut self,
        objects: impl Iterator<Item = &'v Map<String, Value>>,
        depth: usize,
    ) -> Vec<(String, DataType)> {
        let (mut members, mut places) = (Vec::<(&str, Vec<&Value>)>::new(), std::collections::HashMap::new());
        for (key, value) in objects.flatten() {
            let place = *places.entry(key).or_insert(members.len());
            members.extend((place == members.len()).then(|| (key.as_str(), Vec::new())));
            members[place].1.push(value);
        }
        members.truncate(COLUMNS_MAX + 1);
        members
            .into_iter()
            .map(|(name, values)| (name.into(), self.of_json(&name.to_lowercase(), values, depth)))
            .collect()
    }

    /// JSON has its own numbers, so a string of digits stays text.
    fn of_json(&mut self, name: &str, mut values: Vec<&Value>, depth: usize) -> DataType {
        values.retain(|value| {
            !value.is_null() && value.as_str() != self.format.spelling.null_literal.as_deref().or(Some(""))
        });
        let all = |holds: fn(&Value) -> bool| values.iter().all(|value| holds(value));
        match () {
            _ if depth == 0 && self.time_column == Some(name) => TIMESTAMP,
            _ if values.is_empty() || depth == DEPTH_MAX => TEXT,
            _ if all(Value::is_boolean) => DataType::Boolean,
            _ if all(Value::is_i64) => DataType::Int64,
            _ if all(|value| value.as_f64().is_some_and(|number| number.abs() < 9e15)) => DataType::Float64,
            _ if all(Value::is_string) => {
                self.first_fit(name, &values.iter().filter_map(|value| value.as_str()).collect::<Vec<_>>(), &[])
            }
            _ if all(Value::is_array) => {
                let items = values.iter().filter_map(|value| value.as_array()).flatten().collect();
                DataType::new_list(self.of_json(name, items, depth + 1), true)
            }
            _ if all(Value::is_object) => {
                structure(self.of_objects(values.iter().filter_map(|it| it.as_object()), depth + 1))
            }
            _ => {
                self.remarks.push(format!("column {name} has values that no one type holds. It is read as TEXT"));
                TEXT
            }
        }
    }
}

//! What a stream can start from.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::DataType;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use tine_connectors::SUPPLIED;
use tine_planner::{Error, type_name};

use super::spout::{Opaque, SharedSpout, Transactional};
use super::stream::{check_known, check_unique};
use super::text::{literal, quoted};
use super::{OpaqueSpout, TransactionalSpout};

/// Any of Tine's connectors, with the options that it takes in a script.
#[derive(Clone)]
pub struct Connector {
    /// Each with its definition.
    fields: Vec<(String, String)>,
    /// The values are literals.
    options: Vec<(String, String)>,
}

impl Connector {
    /// `name` is `file`, `kafka`, `postgres` and so on.
    pub fn new(name: &str) -> Self {
        Self { fields: Vec::new(), options: Vec::new() }.option("connector", name)
    }

    /// The value is taken as it is.
    pub fn option(mut self, key: &str, value: impl ToString) -> Self {
        self.options.push((key.into(), literal(&value.to_string())));
        self
    }

    /// An option whose value is read from an environment variable at each start, and is never stored or shown.
    pub fn secret(mut self, key: &str, variable: &str) -> Self {
        self.options.push((key.into(), format!("'${{env:{}}}'", variable.replace('\'', "''"))));
        self
    }

    /// A field that each record fills.
    pub fn field(mut self, name: &str, of: DataType) -> Self {
        self.fields.push((name.into(), type_name(&of)));
        self
    }

    /// A field that the connector fills, with its metadata `key`, such as `file_name`.
    pub fn metadata(mut self, name: &str, of: DataType, key: &str) -> Self {
        self.fields.push((name.into(), format!("{} METADATA FROM {}", type_name(&of), literal(key))));
        self
    }

    fn fields<'a>(self, fields: impl IntoIterator<Item = (&'a str, DataType)>) -> Self {
        fields.into_iter().fold(self, |connector, (name, of)| connector.field(name, of))
    }

    pub(super) fn with_clause(&self) -> String {
        let options: Vec<_> = self.options.iter().map(|(key, value)| format!("{} = {value}", literal(key))).collect();
        format!("WITH ({})", options.join(", "))
    }
}

/// Given tuples, a fixed number in each batch. It goes on from where it was after a restart.
pub struct FixedBatchSpout(Input);

impl FixedBatchSpout {
    /// Each row is a Rust tuple with a value for each field, or if there is one field, its value.
    pub fn new<'a>(
        fields: impl IntoIterator<Item = (&'a str, DataType)>,
        batch_size: usize,
        rows: impl IntoIterator<Item = impl Serialize>,
    ) -> Self {
        let mut input = Input::from(Connector::new("fixed").fields(fields));
        let names = input.names();
        let line = |row| {
            let values = match serde_json::to_value(row).map_err(|error| error.to_string())? {
                only if names.len() == 1 => vec![only],
                Value::Array(values) if values.len() == names.len() => values,
                other => return Err(format!("the row {other} should have {} values", names.len())),
            };
            Ok(format!("{}\n", Value::Object(names.iter().cloned().zip(values).collect())))
        };
        let rows = rows.into_iter().map(line).collect::<Result<String, _>>();
        input.mistake = rows.clone().err();
        let connector = input.connector.option("format", "json").option("batch_size", batch_size);
        Self(Input { connector: connector.option("rows", rows.unwrap_or_default()), ..input })
    }

    /// Has it start again at the first row after the last, for ever.
    pub fn cycle(self) -> Self {
        Self(Input { connector: self.0.connector.option("cycle", true), ..self.0 })
    }
}

/// A [`Connector`], a [`FixedBatchSpout`], or a spout of your own.
pub struct Input {
    connector: Connector,
    watermark: Option<(String, Duration)>,
    pub(super) spout: Option<SharedSpout>,
    mistake: Option<String>,
}

impl From<Connector> for Input {
    fn from(connector: Connector) -> Self {
        Self { connector, watermark: None, spout: None, mistake: None }
    }
}

impl From<FixedBatchSpout> for Input {
    fn from(spout: FixedBatchSpout) -> Self {
        spout.0
    }
}

impl Input {
    /// The batches of a spout that can emit any of them again.
    pub fn transactional(spout: impl TransactionalSpout) -> Self {
        let connector = Connector::new(SUPPLIED).fields(spout.output_fields()).option("finite", spout.is_finite());
        Self { spout: Some(Arc::new(Mutex::new(Transactional(spout)))), ..connector.into() }
    }

    /// The batches of a spout that goes on from where the last one ended.
    pub fn opaque(spout: impl OpaqueSpout) -> Self {
        let connector = Connector::new(SUPPLIED).fields(spout.output_fields()).option("finite", spout.is_finite());
        Self { spout: Some(Arc::new(Mutex::new(Opaque(spout)))), ..connector.into() }
    }

    /// Has windows follow the timestamps in `field`, which may be out of order by `lag`.
    pub fn watermark(self, field: &str, lag: Duration) -> Self {
        Self { watermark: Some((field.into(), lag)), ..self }
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.connector.fields.iter().map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn statement(&self, name: &str) -> Result<String, Error> {
        let names = self.names();
        if let Some(mistake) = self.mistake.as_deref().or(names.is_empty().then_some("its input has no fields")) {
            return Err(Error::new(mistake));
        }
        check_unique(&names)?;
        let mut columns: Vec<_> =
            self.connector.fields.iter().map(|(name, rest)| format!("{} {rest}", quoted(name))).collect();
        if let Some((field, lag)) = &self.watermark {
            check_known(&names, std::slice::from_ref(field))?;
            columns.push(format!("WATERMARK FOR {0} AS {0} - {1}", quoted(field), super::batches::interval(*lag)));
        }
        Ok(format!("CREATE SOURCE {} ({}) {};", quoted(name), columns.join(", "), self.connector.with_clause()))
    }
}

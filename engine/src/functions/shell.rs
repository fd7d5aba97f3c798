//! The child processes of a `LANGUAGE SHELL` function.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow::array::ArrayRef;
use parking_lot::{Condvar, Mutex};
use serde_json::Value;
use tine_connectors::encode::json_writer;
use tine_planner::{Column, Shell};
use tine_runtime::multilang::ShellFunction;

use crate::{Datum, Event, Failure, Listener, Stop};

/// How often a call that waits for a child looks up to see if it is still wanted.
const GLANCE: Duration = Duration::from_millis(50);

/// The tuples that a row gave, or why it failed again and again.
pub type Outcome = Result<Vec<Vec<Datum>>, String>;

/// A fixed number of children, each started when it is first needed. They end when this is dropped.
pub struct Children {
    idle: Mutex<Vec<ShellFunction>>,
    returned: Condvar,
    columns: Vec<Column>,
}

/// The children that all of a topology's calls and queries share, for as long as any plan holds them.
#[derive(Default)]
pub struct SharedChildren(Mutex<HashMap<(String, Shell), Weak<Children>>>);

impl SharedChildren {
    pub fn of(&self, name: &str, shell: &Shell, count: usize, listener: &Listener) -> Arc<Children> {
        let mut all = self.0.lock();
        all.retain(|_, children| children.strong_count() > 0);
        let known = all.entry((name.into(), shell.clone())).or_default();
        let children = known.upgrade().unwrap_or_else(|| Children::new(name, shell, count, listener));
        *known = Arc::downgrade(&children);
        children
    }
}

impl Children {
    pub fn new(name: &str, shell: &Shell, count: usize, listener: &Listener) -> Arc<Self> {
        let names = |columns: &[Column]| columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>();
        let (inputs, outputs) = (names(&shell.parameters), names(&shell.columns));
        let child = |_| {
            let (own, listener) = (name.to_string(), listener.clone());
            let log = Arc::new(move |line: &str| listener(Event::Warning(&format_args!("{own}(): {line}"))));
            let child = ShellFunction::new(&shell.command, name, &inputs, &outputs, shell.timeout, log);
            shell.directory.iter().fold(child, ShellFunction::directory)
        };
        let idle = Mutex::new((0..count).map(child).collect());
        Arc::new(Self { idle, returned: Condvar::new(), columns: shell.columns.clone() })
    }

    pub fn apply(&self, arguments: &[ArrayRef], rows: usize, stop: &Stop) -> Result<Vec<Outcome>, Failure> {
        let writers: Vec<_> = arguments.iter().map(|values| json_writer(values)).collect();
        let value = |row: usize, write: &tine_connectors::encode::Writer| {
            let mut json = String::new();
            write(row, &mut json);
            serde_json::from_str(&json)
        };
        let tuples = (0..rows).map(|row| writers.iter().map(|write| value(row, write)).collect());
        let tuples: Vec<Vec<Value>> = tuples.collect::<Result<_, _>>()?;
        let mut child = self.borrow(stop)?;
        let outcomes = child.apply(&tuples, stop);
        self.idle.lock().push(child);
        self.returned.notify_one();
        let tuple = |values: Vec<Value>| {
            let typed = |(value, column): (Value, &Column)| match value {
                Value::Array(_) | Value::Object(_) if column.data_type.is_string() => value.to_string().into(),
                other => datum(other),
            };
            values.into_iter().zip(&self.columns).map(typed).collect()
        };
        Ok(outcomes?.into_iter().map(|outcome| Ok(outcome?.into_iter().map(tuple).collect())).collect())
    }

    fn borrow(&self, stop: &Stop) -> Result<ShellFunction, Failure> {
        let mut idle = self.idle.lock();
        loop {
            stop.check()?;
            match idle.pop() {
                Some(child) => return Ok(child),
                None => _ = self.returned.wait_for(&mut idle, GLANCE),
            }
        }
    }
}

fn datum(value: Value) -> Datum {
    match value {
        Value::Null => Datum::Null,
        Value::Bool(value) => value.into(),
        Value::Number(number) => {
            let whole = number.as_i64().map(Datum::from).or(number.as_u64().map(Datum::from));
            whole.unwrap_or_else(|| number.as_f64().into())
        }
        Value::String(text) => text.into(),
        Value::Array(values) => Datum::List(values.into_iter().map(datum).collect()),
        Value::Object(fields) => Datum::Struct(fields.into_iter().map(|(name, value)| (name, datum(value))).collect()),
    }
}

//! A tuple as a bolt receives it.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::acker::Edge;
use super::{Failure, Stream, TICK_STREAM, TaskId, Value};

/// A bolt's input. Acking or failing it consumes it, so that neither can happen twice.
#[derive(Debug)]
pub struct Tuple {
    pub(super) stream: Arc<Stream>,
    pub(super) task: TaskId,
    pub(super) values: SmallVec<[Value; 3]>,
    /// One for each tree that it is in.
    pub(super) edges: SmallVec<[Edge; 1]>,
}

/// A field's position from 0, or its name.
pub trait Field: fmt::Debug + Copy {
    /// Where it is among `fields`.
    fn position(self, fields: &[String]) -> Option<usize>;
}

impl Field for usize {
    #[inline]
    fn position(self, fields: &[String]) -> Option<usize> {
        (self < fields.len()).then_some(self)
    }
}

impl Field for &str {
    #[inline]
    fn position(self, fields: &[String]) -> Option<usize> {
        fields.iter().position(|field| field == self)
    }
}

impl Tuple {
    /// All of its values, in the order of [`Tuple::fields`].
    pub fn values(&self) -> &[Value] {
        &self.values
    }

    /// The names that its stream declares.
    pub fn fields(&self) -> &[String] {
        &self.stream.fields
    }

    /// The value of a field.
    #[inline]
    pub fn get(&self, field: impl Field) -> Result<&Value, Failure> {
        match field.position(&self.stream.fields) {
            Some(position) => Ok(&self.values[position]),
            None => Err(self.stream.lacks(field).into()),
        }
    }

    /// The value of a field that holds text.
    #[inline]
    pub fn text(&self, field: impl Field) -> Result<&str, Failure> {
        self.typed(field, "text", Value::as_text)
    }

    /// The value of a field that holds a whole number.
    #[inline]
    pub fn int(&self, field: impl Field) -> Result<i64, Failure> {
        self.typed(field, "a whole number", Value::as_int)
    }

    /// The value of a field that holds any number.
    pub fn float(&self, field: impl Field) -> Result<f64, Failure> {
        self.typed(field, "a number", Value::as_float)
    }

    #[inline]
    fn typed<'a, T>(&'a self, field: impl Field, kind: &str, read: fn(&'a Value) -> Option<T>) -> Result<T, Failure> {
        let value = self.get(field)?;
        read(value).ok_or_else(|| format!("field {field:?} of {} is not {kind}: {value}", self.stream.id).into())
    }

    /// The component that emitted it.
    pub fn source_component(&self) -> &str {
        &self.stream.id.component
    }

    /// The stream that it came on.
    pub fn source_stream(&self) -> &str {
        &self.stream.id.stream
    }

    /// The task that emitted it.
    pub fn source_task(&self) -> TaskId {
        self.task
    }

    /// Whether it is a tick, whose one value is the period in seconds.
    pub fn is_tick(&self) -> bool {
        self.source_stream() == TICK_STREAM
    }
}

impl fmt::Display for Tuple {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} from {}:{} on {}", listed(&self.values), self.source_component(), self.task, self.source_stream())
    }
}

pub(super) fn listed(values: &[Value]) -> Value {
    Value::List(values.into())
}

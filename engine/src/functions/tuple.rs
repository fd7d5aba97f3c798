//! What a user's function is given, and where it puts its results.

use arrow::array::{Array, ArrayRef};

use super::datum::{Datum, text_at};

/// The arguments of one call, by position or by the name of the column that was passed.
///
/// Asking for a field that is not there, or for one as the wrong type, panics, which sends the row to `tine_rejects`.
/// The typed accessors give `None` for `NULL`.
#[derive(Clone, Copy)]
pub struct Tuple<'a> {
    pub(crate) fields: &'a [String],
    pub(crate) columns: &'a [ArrayRef],
    pub(crate) row: usize,
}

/// A field of a [`Tuple`]: a position from 0, or a name.
pub trait Field: std::fmt::Display + Copy {
    /// Where it is among these names.
    fn position(self, fields: &[String]) -> Option<usize>;
}

impl Field for usize {
    fn position(self, fields: &[String]) -> Option<usize> {
        (self < fields.len()).then_some(self)
    }
}

impl Field for &str {
    fn position(self, fields: &[String]) -> Option<usize> {
        let folded = || fields.iter().position(|field| field.eq_ignore_ascii_case(self));
        fields.iter().position(|field| field == self).or_else(folded)
    }
}

impl<'a> Tuple<'a> {
    /// The number of fields.
    pub fn len(&self) -> usize {
        self.fields.len()
    }

    /// Whether it has no fields.
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// The fields' names. That of an argument which is no column is empty.
    pub fn fields(&self) -> &'a [String] {
        self.fields
    }

    /// Every field's value.
    pub fn values(&self) -> Vec<Datum> {
        self.columns.iter().map(|column| Datum::at(column, self.row)).collect()
    }

    /// A field of any type.
    pub fn get(&self, field: impl Field) -> Datum {
        Datum::at(self.column(field), self.row)
    }

    /// A field of text, without a copy.
    pub fn text(&self, field: impl Field) -> Option<&'a str> {
        let column = self.column(field);
        text_at(column, self.row).filter(|_| column.is_valid(self.row)).or_else(|| self.typed(field, "text", |_| None))
    }

    /// A field that is an integer.
    pub fn int(&self, field: impl Field) -> Option<i64> {
        self.typed(field, "an integer", Datum::as_int)
    }

    /// A field that is any kind of number.
    pub fn float(&self, field: impl Field) -> Option<f64> {
        self.typed(field, "a number", Datum::as_float)
    }

    /// A field that is a boolean.
    pub fn bool(&self, field: impl Field) -> Option<bool> {
        self.typed(field, "a boolean", Datum::as_bool)
    }

    fn typed<T>(&self, field: impl Field, kind: &str, read: fn(&Datum) -> Option<T>) -> Option<T> {
        let value = self.get(field);
        (!value.is_null()).then(|| read(&value).unwrap_or_else(|| panic!("field {field} is not {kind}")))
    }

    fn column(&self, field: impl Field) -> &'a ArrayRef {
        let missing = || panic!("there is no field {field} among ({})", self.fields.join(", "));
        &self.columns[field.position(self.fields).unwrap_or_else(missing)]
    }
}

impl std::fmt::Display for Tuple<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "({})", self.values().iter().map(Datum::to_string).collect::<Vec<_>>().join(", "))
    }
}

/// The values of one output tuple: an array, a vector, or a Rust tuple such as `("word", 3)`.
pub trait Values {
    /// Appends them in order.
    fn append_to(self, values: &mut Vec<Datum>);
}

impl<T: Into<Datum>, const N: usize> Values for [T; N] {
    fn append_to(self, values: &mut Vec<Datum>) {
        values.extend(self.map(Into::into));
    }
}

impl<T: Into<Datum>> Values for Vec<T> {
    fn append_to(self, values: &mut Vec<Datum>) {
        values.extend(self.into_iter().map(Into::into));
    }
}

impl Values for () {
    fn append_to(self, _: &mut Vec<Datum>) {}
}

macro_rules! tuples {
    ($(($($of:ident $at:tt),*))*) => {$(
        impl<$($of: Into<Datum>),*> Values for ($($of,)*) {
            fn append_to(self, values: &mut Vec<Datum>) {
                values.extend([$(self.$at.into()),*]);
            }
        }
    )*};
}

tuples! { (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5) }

/// Takes a function's output tuples. If the function then fails, what it emitted for that input is dropped.
pub struct Emitter {
    width: usize,
    /// Tuple after tuple.
    pub(crate) values: Vec<Datum>,
    pub(crate) len: usize,
    wrong_width: Option<usize>,
}

impl Emitter {
    pub(crate) fn new(width: usize) -> Self {
        Self { width, values: Vec::new(), len: 0, wrong_width: None }
    }

    /// Emits one tuple, with a value for each of the function's outputs.
    pub fn emit(&mut self, values: impl Values) {
        let before = self.values.len();
        values.append_to(&mut self.values);
        self.wrong_width = self.wrong_width.or(Some(self.values.len() - before).filter(|given| *given != self.width));
        self.len += 1;
    }

    /// Keeps what `run` emits only if all goes well.
    pub(crate) fn attempt(&mut self, run: impl FnOnce(&mut Self) -> Result<(), crate::Failure>) -> Result<(), String> {
        let before = self.len;
        let outcome = super::guarded(|| run(self)).and_then(|outcome| outcome.map_err(|failure| failure.to_string()));
        let misfit = self.wrong_width.take().map(|given| format!("it emitted {given} values, and not {}", self.width));
        outcome.and(misfit.map_or(Ok(()), Err)).inspect_err(|_| {
            self.len = before;
            self.values.truncate(before * self.width);
        })
    }

    /// The values of each output.
    pub(crate) fn take_columns(&mut self) -> Vec<Vec<Datum>> {
        let mut columns: Vec<_> = (0..self.width).map(|_| Vec::with_capacity(self.len)).collect();
        self.values.drain(..).zip((0..self.width).cycle()).for_each(|(value, column)| columns[column].push(value));
        self.len = 0;
        columns
    }
}

//! Records whose fields have already been told apart, as by a database.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use tine_runtime::{Failure, Output, Split};

use super::column::{Column, Kind};
use super::messages::{Message, Messages, append};
use super::metadata::{Meta, Place, message_keys};
use super::rows::{Records, Rows};
use super::{Format, Plan, Syntax, json};
use crate::options::Options;
use crate::{SourceSpec, SpecError};

#[derive(Default)]
pub struct FieldRows {
    messages: Messages,
    fields: Vec<Option<Range<usize>>>,
    /// Each row's place in `fields`, and whether it is a delete.
    rows: Vec<(Range<usize>, bool)>,
}

impl FieldRows {
    /// The fields are text, in the order of the columns that are not metadata. A list or a struct is JSON, and bytes
    /// may be `\x` and hexadecimal digits. Of a delete, only the key is read. `about.value` is not used.
    pub fn push<'a>(&mut self, fields: impl Iterator<Item = Option<&'a [u8]>>, is_delete: bool, about: Message<'_>) {
        let start = self.fields.len();
        self.fields.extend(fields.map(|field| field.map(|field| append(&mut self.messages.values, field))));
        self.rows.push((start..self.fields.len(), is_delete));
        self.messages.push(Message { value: None, ..about });
    }

    pub fn bytes(&self) -> usize {
        self.messages.bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

pub struct FieldFormat(Arc<Format>);

impl FieldFormat {
    pub fn new(
        spec: &SourceSpec,
        options: &Options,
        metadata: &[(&'static str, Meta)],
    ) -> Result<Arc<Self>, SpecError> {
        Ok(Arc::new(Self(Arc::new(Format::of(spec, options, Syntax::Fields, &message_keys(metadata))?))))
    }

    pub fn signature(&self) -> String {
        self.0.signature()
    }

    pub fn split(self: &Arc<Self>, wanted: &[bool], rows: FieldRows) -> Box<dyn Split> {
        Box::new(FieldSplit(Plan::new(self.0.clone(), wanted), rows))
    }
}

struct FieldSplit(Arc<Plan>, FieldRows);

impl Split for FieldSplit {
    fn read(self: Box<Self>, out: &mut dyn Output) -> Result<(), Failure> {
        let Self(plan, FieldRows { mut messages, fields, rows: places }) = *self;
        let (input, mut sequence) = (Buffer::from_vec(std::mem::take(&mut messages.values)), 0);
        let records = Records::new(&input, 0);
        let mut rows = Rows::new(&plan, &input, Place::Messages(&messages), &mut sequence, out);
        for ((place, is_delete), at) in places.into_iter().zip(0..) {
            let fields = &fields[place];
            let fill = |(column, index): (&mut Column, usize)| match (fields.get(index).cloned().flatten(), column.kind)
            {
                (None, _) => column.push_null(),
                (Some(field), Kind::List | Kind::Struct) => json::fill_value(records.text(field)?, column),
                (Some(field), Kind::Bytes) if !input[field.clone()].starts_with(b"\\x") => {
                    column.push_bytes(&input[field])
                }
                (Some(field), _) => column.push_field(records.text(field)?),
            };
            let filled = match is_delete {
                true => rows.fill_key(|key, _| key.iter_mut().zip(plan.format.key.iter().copied()).try_for_each(fill)),
                false => rows.columns.iter_mut().zip(0..).try_for_each(fill),
            };
            match filled {
                Ok(()) if is_delete => rows.accept_delete(at)?,
                Ok(()) => rows.accept(at)?,
                Err(flaw) => {
                    let texts = fields.iter().map(|field| field.clone().map_or(&b"\\N"[..], |field| &input[field]));
                    rows.reject(at, flaw, &texts.collect::<Vec<_>>().join(&b'\t'))?;
                }
            }
        }
        rows.flush()
    }
}

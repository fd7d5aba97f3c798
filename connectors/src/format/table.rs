//! Fills the declared columns from a file that has named and typed columns of its own.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, NullArray, RecordBatch, StringViewArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Schema};
use percent_encoding::percent_decode_str;
use tine_runtime::{Batch, Failure, Output};

use super::column::Column;
use super::conversion::{Conversion, Flaws, always_fits, declarable, holds_times};
use super::csv_header::named;
use super::metadata::{Meta, Place};
use super::{Origin, Plan};
use crate::SourceColumn;
use crate::encode::json_object;
use crate::error::{excerpt, nearest};

/// Stands for NULL in the name of a partition's folder.
pub const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

enum Filling {
    /// The file's column of this number.
    Stored(usize),
    /// The value in the name of one of the file's folders.
    Folder(Option<String>),
    Metadata(Meta),
    /// It is not wanted, and no value of it could be rejected.
    Unread,
}

pub struct Table {
    plan: Arc<Plan>,
    origin: Arc<Origin>,
    fillings: Vec<Filling>,
    /// The file's columns that must be read, in rising order.
    pub needed: Vec<usize>,
}

/// The names and values in a Hive-style path, such as `day=2024-03-04/part-0.parquet`.
fn partitions(file_name: &str) -> Vec<(String, String)> {
    let folders = file_name.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    folders.filter_map(|folder| folder.split_once('=')).map(|(name, value)| (decode(name), decode(value))).collect()
}

impl Table {
    /// The columns to declare for such a file.
    pub fn columns(schema: &Schema, file_name: &str) -> Vec<SourceColumn> {
        let stored = schema.fields().iter().map(|field| (field.name().clone(), declarable(field.data_type())));
        let folders = partitions(file_name).into_iter().filter(|(name, _)| schema.index_of(name).is_err());
        let columns = stored.chain(folders.map(|(name, _)| (name, DataType::Utf8View)));
        columns.map(|(name, data_type)| SourceColumn::plain(name, data_type)).collect()
    }

    /// Fails with the reason if the file lacks a column. `has_tame_times` says if one is known to have no wild times.
    pub fn new(
        plan: &Arc<Plan>,
        origin: Arc<Origin>,
        schema: &Schema,
        has_tame_times: impl Fn(usize) -> bool,
    ) -> Result<Self, String> {
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().clone()).collect();
        let (folders, values): (Vec<_>, Vec<_>) = partitions(&origin.file_name).into_iter().unzip();
        let filling = |(at, column): (usize, &SourceColumn)| {
            let (name, is_wanted) = (&column.name, plan.wanted[at]);
            match (plan.format.metadata[at], &named(&names, name)[..], named(&folders, name).last()) {
                (Some(meta), ..) => Ok(if is_wanted { Filling::Metadata(meta) } else { Filling::Unread }),
                (None, &[stored], _) => {
                    let field = schema.field(stored);
                    let may_be_rejected = column.not_null && field.is_nullable()
                        || !always_fits(field.data_type(), &column.data_type)
                        || holds_times(field.data_type()) && !has_tame_times(stored);
                    Ok(if is_wanted || may_be_rejected { Filling::Stored(stored) } else { Filling::Unread })
                }
                (None, [], Some(&at)) => {
                    Ok(Filling::Folder(Some(values[at].clone()).filter(|it| it != NULL_PARTITION)))
                }
                (None, [], None) => Err(match nearest(name, names.iter().map(String::as_str)) {
                    Some(near) => format!("it has no column {name}; did you mean {near:?}?"),
                    None => format!("it has no column {name}; its columns are {}", excerpt(&names.join(", "))),
                }),
                _ => Err(format!("several of its columns could be {name}; spell the name exactly as one of them")),
            }
        };
        let fillings: Vec<_> = plan.format.columns.iter().enumerate().map(filling).collect::<Result<_, _>>()?;
        let is_needed = |at: &usize| fillings.iter().any(|it| matches!(it, Filling::Stored(own) if own == at));
        Ok(Self { plan: plan.clone(), origin, needed: (0..names.len()).filter(is_needed).collect(), fillings })
    }

    /// `batch` has the needed columns. Its first row has this number in the file, from 1, and this `sequence`.
    pub fn emit(
        &self,
        batch: &RecordBatch,
        first_row: u64,
        sequence: i64,
        out: &mut dyn Output,
    ) -> Result<(), Failure> {
        let (format, len, place) = (&*self.plan.format, batch.num_rows(), Place::Input(&self.origin));
        let (mut arrays, mut flaws) = (Vec::new(), Flaws::new());
        for ((column, filling), &is_wanted) in format.columns.iter().zip(&self.fillings).zip(&self.plan.wanted) {
            let SourceColumn { name, data_type, not_null, .. } = column;
            let conversion = Conversion { name, spelling: &format.spelling };
            let mut convert = |array| conversion.apply(array, data_type, *not_null, &mut flaws);
            let array = match filling {
                Filling::Stored(at) => {
                    Some(convert(batch.column(self.needed.partition_point(|own| own < at)).clone())?)
                }
                Filling::Folder(value) => {
                    Some(convert(Arc::new(StringViewArray::from_iter(std::iter::repeat_n(value.as_ref(), len))))?)
                }
                Filling::Metadata(meta) => {
                    let (no_input, rows) = (Buffer::default(), Vec::from_iter(first_row..first_row + len as u64));
                    let mut column =
                        Column::new(name.into(), name, data_type, false, true, &format.spelling, &no_input);
                    place.fill(*meta, &mut column, &rows, sequence);
                    Some(column.finish(len)?)
                }
                Filling::Unread => None,
            };
            arrays.push(array.filter(|_| is_wanted).unwrap_or_else(|| Arc::new(NullArray::new(len)) as ArrayRef));
        }
        if flaws.is_empty() {
            return out.emit(Batch::new(arrays, len));
        }
        let is_good = BooleanArray::from_iter((0..len).map(|row| Some(!flaws.contains_key(&row))));
        let write = json_object(batch.schema_ref().fields().iter().map(|field| field.name().as_str()), batch.columns());
        for (row, reason) in flaws {
            let mut raw = String::new();
            write(row, &mut raw);
            format.reject(place.position(first_row + row as u64), reason, raw.as_bytes(), out)?;
        }
        let good = Batch::new(arrays, len).filter(&is_good)?;
        if good.len == 0 { Ok(()) } else { out.emit(good) }
    }
}

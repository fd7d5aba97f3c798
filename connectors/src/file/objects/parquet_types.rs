//! Parquet's types that Arrow's reader, left to itself, would misread.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ConvertedType, LogicalType, Type};

use crate::format::wild_times;

/// The schema, with `to` as the type of each plain column that `is_meant`.
fn retyped(
    file: &ArrowReaderMetadata,
    to: &DataType,
    is_meant: impl Fn(&parquet::schema::types::Type) -> bool,
) -> SchemaRef {
    let stored = file.parquet_schema().root_schema().get_fields();
    let fields = file.schema().fields().iter().zip(stored).map(|(field, stored)| {
        let is_meant = stored.is_primitive() && !field.data_type().is_nested() && is_meant(stored);
        if is_meant { Arc::new(field.as_ref().clone().with_data_type(to.clone())) } else { field.clone() }
    });
    Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), file.schema().metadata().clone()))
}

/// Spark's INT96 times are read as nanoseconds by default, which silently wrap around after 2262.
pub fn without_wrapping_times(file: &ArrowReaderMetadata) -> SchemaRef {
    retyped(file, &DataType::Timestamp(TimeUnit::Microsecond, None), |stored| stored.get_physical_type() == Type::INT96)
}

pub fn with_uuids_as_text(file: &ArrowReaderMetadata) -> SchemaRef {
    retyped(file, &DataType::Utf8View, |stored| stored.get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid))
}

/// Gives a batch the types that [`with_uuids_as_text`] has for its columns.
pub fn spell_uuids(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    if batch.schema_ref().fields() == schema.fields() {
        return Ok(batch);
    }
    let spell = |uuid: &[u8]| [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&uuid[part])).join("-");
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| {
        match column.as_fixed_size_binary_opt().filter(|_| *field.data_type() == DataType::Utf8View) {
            Some(uuids) => Arc::new(StringViewArray::from_iter(uuids.iter().map(|uuid| uuid.map(spell)))) as ArrayRef,
            None => column.clone(),
        }
    });
    RecordBatch::try_new(schema.clone(), columns.collect())
}

/// The first of these columns that holds an INTERVAL, whose months the reader would drop.
pub fn interval_among<'a>(file: &'a ArrowReaderMetadata, columns: &[usize]) -> Option<&'a str> {
    let stored = file.parquet_schema();
    let leaves =
        (0..stored.num_columns()).filter(|&leaf| stored.column(leaf).converted_type() == ConvertedType::INTERVAL);
    let column = leaves.map(|leaf| stored.get_column_root_idx(leaf)).find(|column| columns.contains(column))?;
    Some(file.schema().field(column).name())
}

/// Whether the footer shows that a column has no time such as 'infinity'.
pub fn has_tame_times(file: &ArrowReaderMetadata, column: usize) -> bool {
    let (name, groups) = (file.schema().field(column).name(), file.metadata().row_groups());
    StatisticsConverter::try_new(name, file.schema(), file.parquet_schema()).is_ok_and(|statistics| {
        let bounds = [statistics.row_group_mins(groups), statistics.row_group_maxes(groups)];
        bounds.into_iter().all(|it| it.is_ok_and(|bounds| bounds.null_count() == 0 && wild_times(&bounds).is_empty()))
    })
}

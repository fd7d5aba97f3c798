//! Rows in bulk. They are planned as an INSERT from lists, so they get the same casts and defaults as any other.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};
use tine_planner::{Column, Command, InputColumn, Planner, quoted};

use crate::topology::{Published, Writer};
use crate::{Result, Topology};

impl Topology {
    /// The columns that [`Session::load`](crate::Session::load) would fill, if the table can be written.
    pub fn loaded_columns(&self, table: &str, columns: &[String]) -> Result<Vec<Column>> {
        let published = self.view().0;
        let inputs = inputs(&published, table, columns)?.into_iter();
        Ok(inputs.map(InputColumn::column).collect())
    }
}

/// The named columns, or all that are neither computed nor metadata.
pub(super) fn inputs<'a>(published: &'a Published, table: &str, columns: &[String]) -> Result<Vec<&'a InputColumn>> {
    let feed = published.catalog.relation(table)?.1.feed.as_ref();
    let unwritable =
        || tine_planner::Error::new(format!("\"{table}\" cannot be written: its rows come from its query"));
    let inputs = feed.ok_or_else(unwritable)?.columns.iter();
    let named = |name: &String| {
        let unknown = || tine_planner::Error::unknown("column", name, inputs.clone().map(|input| &*input.name));
        Ok(inputs.clone().find(|input| input.name == *name).ok_or_else(unknown)?)
    };
    if columns.is_empty() {
        Ok(inputs.filter(|input| input.metadata.is_none()).collect())
    } else {
        columns.iter().map(named).collect()
    }
}

/// Each array as one value.
pub(crate) fn lists(arrays: Vec<ArrayRef>) -> Vec<ArrayRef> {
    let list = |values: ArrayRef| -> ArrayRef {
        let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        Arc::new(ListArray::new(item, OffsetBuffer::from_lengths([values.len()]), values, None))
    };
    arrays.into_iter().map(list).collect()
}

/// Inserts [`lists`] of these types into these columns. With `fills_nulls`, a null gives way to its column's default.
pub(crate) fn writer(
    topology: &Topology,
    published: &Published,
    table: &str,
    columns: &[(&InputColumn, DataType)],
    fills_nulls: bool,
) -> Result<Writer> {
    let each = |text: &dyn Fn(&InputColumn, usize) -> String| {
        columns.iter().zip(1..).map(|((input, _), number)| text(input, number)).collect::<Vec<_>>().join(", ")
    };
    let value = |input: &InputColumn, number: usize| match input.default.as_ref().filter(|_| fills_nulls) {
        Some(default) => {
            format!("coalesce(c{number}, CAST({default} AS {}))", tine_planner::type_name(&input.data_type))
        }
        None => format!("c{number}"),
    };
    let sql = format!(
        "INSERT INTO {} ({}) SELECT {} FROM (SELECT {}) AS given",
        quoted(table),
        each(&|input, _| quoted(&input.name)),
        each(&value),
        each(&|_, number| format!("unnest(${number}) AS c{number}"))
    );
    let statement = tine_planner::parse_plain("the rows", &sql)?.remove(0);
    let Command::Write(insert) = &statement.command else { unreachable!("it begins with INSERT") };
    let types: Vec<DataType> = columns.iter().map(|(_, of)| DataType::new_list(of.clone(), true)).collect();
    let planner = Planner::new(&published.catalog.names, &statement).with_arguments(&types, None);
    Writer::new(topology, published, planner.write(insert, &published.catalog)?)
}

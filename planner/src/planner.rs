use std::cell::RefCell;

use arrow::datatypes::DataType;
use datafusion_expr::LogicalPlan;

use crate::logical::{Binder, optimize, shown_name};
use crate::lower::{Lowerer, Mode, Stream, converted};
use crate::{Catalog, Column, Error, Kind, Query, Result, Select, Statement};

/// Tells the planner which look-ups an ad hoc query can make without a scan.
pub trait Indexes {
    fn can_look_up(&self, relation: &str, columns: &[usize]) -> bool;
}

/// Plans one statement. Every error that it gives has its place in that statement.
pub struct Planner<'a> {
    pub(crate) catalog: &'a Catalog,
    pub(crate) statement: &'a Statement,
    pub(crate) warnings: RefCell<Vec<Error>>,
}

impl<'a> Planner<'a> {
    pub fn new(catalog: &'a Catalog, statement: &'a Statement) -> Self {
        Self { catalog, statement, warnings: RefCell::default() }
    }

    /// The warnings about what was planned so far.
    pub fn warnings(&self) -> Vec<Error> {
        let mut warnings = self.warnings.take();
        warnings.dedup_by(|a, b| a.message() == b.message());
        warnings.into_iter().map(|warning| self.statement.locate(warning)).collect()
    }

    pub(crate) fn located<T>(&self, plan: impl FnOnce() -> Result<T>) -> Result<T> {
        plan().map_err(|error| self.statement.locate(error))
    }

    /// Plans a SELECT. If it reads a source, whose rows are not kept, the plan is one to run as a
    /// view until the input ends; otherwise it is to run once, on a snapshot.
    pub fn select(&self, select: &Select, indexes: &dyn Indexes) -> Result<Query> {
        self.located(|| {
            let binder = Binder::new(self.catalog);
            self.query(binder.query(select)?, Self::mode_for(&binder, indexes))
        })
    }

    pub fn reads_a_source(&self, select: &Select) -> Result<bool> {
        let binder = Binder::new(self.catalog);
        self.located(|| binder.query(select))?;
        Ok(binder.reads().iter().any(|(kind, _)| *kind == Kind::Source))
    }

    pub(crate) fn mode_for<'i>(binder: &Binder, indexes: &'i dyn Indexes) -> Mode<'i> {
        if binder.reads().iter().any(|(kind, _)| *kind == Kind::Source) { Mode::Answer } else { Mode::Query(indexes) }
    }

    pub(crate) fn query(&self, plan: LogicalPlan, mode: Mode) -> Result<Query> {
        let mut lowerer = Lowerer::new(self.catalog, mode);
        let (columns, rows) = self.lower(&mut lowerer, plan)?;
        Ok(Query { columns, order: rows.traits.order.clone(), plan: lowerer.finish(&rows, None) })
    }

    /// The plan's columns, and its rows, which may have more columns after those to give their order.
    pub(crate) fn lower(&self, lowerer: &mut Lowerer, plan: LogicalPlan) -> Result<(Vec<Column>, Stream)> {
        let names: Vec<String> =
            plan.schema().fields().iter().map(|field| shown_name(field.name()).to_string()).collect();
        let rows = lowerer.lower_sorted(&optimize(plan, &mut self.warnings.borrow_mut())?)?;
        let plain = rows.columns().into_iter().map(|column| {
            let to = plain_type(&column.1);
            converted(column, &to)
        });
        let mut plain = lowerer.project(&rows, plain.collect())?;
        plain.traits.order = rows.traits.order;
        names.iter().zip(0..).for_each(|(name, column)| lowerer.label(&plain, column, name));
        let columns =
            names.into_iter().zip(&plain.types).map(|(name, data_type)| Column { name, data_type: data_type.clone() });
        Ok((columns.collect(), plain))
    }
}

/// Arrow has several layouts for some of SQL's types. Results use one of each.
pub(crate) fn plain_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Null => DataType::Utf8View,
        DataType::LargeBinary | DataType::BinaryView => DataType::Binary,
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::Timestamp(_, zone) => DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, zone.clone()),
        other => other.clone(),
    }
}

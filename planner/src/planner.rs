use std::cell::RefCell;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion_expr::LogicalPlan;

use crate::logical::arguments::{Arguments, infer};
use crate::logical::{Binder, optimize, shown_name};
use crate::lower::{Lowerer, Mode, Stream, converted};
use crate::{Catalog, Column, Command, Error, Inferred, Query, Result, Select, Statement};

/// Tells the planner which look-ups an ad hoc query can make without a scan.
pub trait Indexes {
    fn can_look_up(&self, relation: &str, columns: &[usize]) -> bool;
}

/// Plans one statement. Every error that it gives has its place in that statement.
pub struct Planner<'a> {
    pub(crate) catalog: &'a Catalog,
    pub(crate) statement: &'a Statement,
    pub(crate) warnings: RefCell<Vec<Error>>,
    pub(crate) inferred: Option<Inferred>,
    arguments: Arguments,
}

impl<'a> Planner<'a> {
    pub fn new(catalog: &'a Catalog, statement: &'a Statement) -> Self {
        Self { catalog, statement, warnings: RefCell::default(), inferred: None, arguments: Arguments::default() }
    }

    /// For a statement that [leaves out its columns](crate::Create::left_to_infer).
    pub fn with_inferred(self, inferred: Option<Inferred>) -> Self {
        Self { inferred, ..self }
    }

    /// Gives `$1`, `$2`… their types. With `values` they are constants, as in a LIMIT they must be.
    pub fn with_arguments(self, types: &[DataType], values: Option<&[ArrayRef]>) -> Self {
        let types = types.iter().cloned().map(Some).collect();
        Self { arguments: Arguments { types, values: values.map(Into::into) }, ..self }
    }

    /// The type of each argument: as declared, or else as its place implies, or else text.
    pub fn argument_types(mut self, declared: &[Option<DataType>]) -> Vec<DataType> {
        let mut types: Vec<_> = declared.iter().map(|of| of.as_ref().map(plain_type)).collect();
        types.resize(self.statement.argument_count().max(declared.len()), None);
        if types.contains(&None) {
            self.arguments.types = types.clone();
            // Whatever is wrong with the statement is reported when it is planned.
            let bound = match &self.statement.command {
                Command::Select(select) | Command::Call { arguments: Some(select), .. } => {
                    self.binder().query(select).ok()
                }
                Command::Write(write) => self.bind_write(write, &mut self.binder()).ok().map(|(.., plan)| plan),
                _ => None,
            };
            bound.iter().for_each(|plan| infer(plan, &mut types));
            self.infer_assigned(&mut types);
        }
        types.into_iter().map(|of| of.unwrap_or(DataType::Utf8View)).collect()
    }

    pub(crate) fn binder(&self) -> Binder<'a> {
        let mut binder = Binder::new(self.catalog);
        binder.arguments = self.arguments.clone();
        binder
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
            let binder = self.binder();
            self.query(binder.query(select)?, Self::mode_for(&binder, indexes))
        })
    }

    pub fn reads_a_source(&self, select: &Select) -> Result<bool> {
        let binder = self.binder();
        self.located(|| binder.query(select))?;
        Ok(binder.reads_a_source())
    }

    pub(crate) fn mode_for<'i>(binder: &Binder, indexes: &'i dyn Indexes) -> Mode<'i> {
        if binder.reads_a_source() { Mode::Answer } else { Mode::Query(indexes) }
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
pub fn plain_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Null => DataType::Utf8View,
        DataType::LargeBinary | DataType::BinaryView => DataType::Binary,
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::Timestamp(_, zone) => DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, zone.clone()),
        other => other.clone(),
    }
}

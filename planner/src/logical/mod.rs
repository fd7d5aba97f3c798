//! Binds queries and pipelines to DataFusion's logical plan, and optimises it.

pub(crate) mod arguments;
mod coercion;
mod decorrelate;
mod duplicates;
mod literals;
mod marker;
mod operators;
mod optimize;
mod output_names;
mod prepare;
mod relations;
mod rules;

mod spellings;
mod steps;
mod types;
mod user;
mod windows;

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion_common::config::ConfigOptions;
use datafusion_common::{DFSchema, TableReference};
use datafusion_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner, TypePlanner};
use datafusion_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, LogicalPlanBuilder, ScalarUDF, TableSource, WindowUDF,
};
use datafusion_sql::planner::{PlannerContext, SqlToRel};
use sqlparser::ast;

pub use literals::{parse_array, parse_interval};
pub(crate) use marker::{Marker, MarkerKind};
pub(crate) use optimize::{analyze_expr, optimize};
pub(crate) use output_names::{name_outputs, shown_name};
pub(crate) use steps::keeps_state;
pub use types::type_name;
pub(crate) use windows::{WindowShape, fixed_length_us};

use crate::script::{CreateBody, Select};
use crate::{Body, Catalog, Column, Command, Definition, Error, Kind, Result, Statement, functions};

/// How deeply views and macros may be defined in terms of one another.
const EXPANSION_DEPTH_MAX: usize = 64;

/// The name by which an INSERT sees only the columns of its table that can be written.
pub(crate) const INSERT_TARGET: &str = "#target";

/// Resolves the names in one statement.
pub(crate) struct Binder<'a> {
    pub catalog: &'a Catalog,
    /// A DRPC function's parameters. `None` in anything else.
    pub parameters: Option<Vec<FieldRef>>,
    pub arguments: arguments::Arguments,
    pub target: Option<Arc<Table>>,
    reads: RefCell<Vec<(Kind, String)>>,
    expanding: RefCell<Vec<String>>,
    user_calls: RefCell<Vec<functions::Bound>>,
}

/// A relation as DataFusion sees it.
#[derive(Default)]
pub(crate) struct Table {
    fields: Vec<Field>,
    expansion: Option<LogicalPlan>,
    pub defaults: Vec<(String, Expr)>,
}

impl Table {
    pub fn of(columns: &[Column]) -> Self {
        Self {
            fields: columns.iter().map(|column| Field::new(&column.name, column.data_type.clone(), true)).collect(),
            ..Self::default()
        }
    }

    pub fn bare_schema(&self) -> Result<DFSchema> {
        Ok(DFSchema::try_from(self.schema())?)
    }
}

impl TableSource for Table {
    fn schema(&self) -> SchemaRef {
        self.expansion
            .as_ref()
            .map_or_else(|| Arc::new(Schema::new(self.fields.clone())), |plan| plan.schema().inner().clone())
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        self.expansion.as_ref().map(Cow::Borrowed)
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.defaults.iter().find(|(name, _)| name == column).map(|(_, default)| default)
    }
}

impl<'a> Binder<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self {
            catalog,
            parameters: None,
            arguments: Default::default(),
            target: None,
            reads: RefCell::default(),
            expanding: RefCell::default(),
            user_calls: RefCell::default(),
        }
    }

    /// The definitions that were named so far.
    pub fn reads(&self) -> Vec<(Kind, String)> {
        self.reads.borrow().clone()
    }

    pub fn reads_a_source(&self) -> bool {
        self.reads.borrow().iter().any(|(kind, _)| *kind == Kind::Source)
    }

    pub fn definition(&self, kind: Kind, name: &str) -> Result<&'a Arc<Definition>> {
        let unknown = || Error::unknown("table, source or view", name, self.catalog.names(kind));
        let definition = self.catalog.get(kind, name).ok_or_else(unknown)?;
        let read = (definition.kind, name.to_string());
        if !self.reads.borrow().contains(&read) {
            self.reads.borrow_mut().push(read);
        }
        Ok(definition)
    }

    fn context(&self) -> PlannerContext {
        let parameters = self.parameters.iter().flatten().cloned().map(Some);
        PlannerContext::new().with_prepare_param_data_types(parameters.collect())
    }

    pub fn query(&self, query: &Select) -> Result<LogicalPlan> {
        let mut query = Box::new(ast::Query::clone(&query.0));
        name_outputs(&mut query);
        self.statement(ast::Statement::Query(query))
    }

    pub fn statement(&self, mut statement: ast::Statement) -> Result<LogicalPlan> {
        prepare::prepare(self, &mut statement)?;
        let plan = SqlToRel::new(self).sql_statement_to_plan_with_context(statement, &mut self.context())?;
        relations::attach_laterals(self.arguments.fill(plan)?)
    }

    pub fn expr(&self, mut expr: ast::Expr, schema: &DFSchema) -> Result<Expr> {
        prepare::prepare(self, &mut expr)?;
        Ok(SqlToRel::new(self).sql_to_expr(expr, schema, &mut self.context())?)
    }

    pub fn data_type(&self, data_type: &ast::DataType) -> Result<DataType> {
        let column = ast::ColumnDef { name: "value".into(), data_type: data_type.clone(), options: Vec::new() };
        let schema = SqlToRel::new(self).build_schema(vec![column]);
        Ok(schema.map_err(|_| types::unknown_type(data_type))?.field(0).data_type().clone())
    }

    /// A query whose first columns are renamed.
    pub fn renamed_query(&self, query: &Select, names: &[String]) -> Result<LogicalPlan> {
        let plan = self.query(query)?;
        let columns = plan.schema().columns();
        if names.len() > columns.len() {
            return Err(Error::new(format!(
                "{} column names are given, but the query has {}",
                names.len(),
                columns.len()
            )));
        }
        let name = |(position, column): (usize, datafusion_common::Column)| {
            let name = names.get(position).map_or_else(|| shown_name(&column.name), String::as_str).to_string();
            Expr::Column(column).alias(name)
        };
        let exprs: Vec<Expr> = columns.into_iter().enumerate().map(name).collect();
        let names = || exprs.iter().map(|expr| expr.schema_name().to_string());
        if let Some((_, twice)) =
            names().enumerate().find(|(position, name)| names().take(*position).any(|other| other == *name))
        {
            return Err(Error::repeated_column(&twice).hint("rename one with AS"));
        }
        Ok(LogicalPlanBuilder::from(plan).project(exprs)?.build()?)
    }

    pub fn scan(&self, name: &str) -> Result<LogicalPlan> {
        Ok(LogicalPlanBuilder::scan(TableReference::bare(name), Arc::new(self.table(name)?), None)?.build()?)
    }

    fn table(&self, name: &str) -> Result<Table> {
        let definition = self.definition(Kind::Table, name)?;
        let expansion = match &definition.body {
            Body::Relation(relation) => return Ok(Table::of(&relation.columns)),
            Body::Expanded { .. } => self.expand(definition, |body| match body {
                CreateBody::View { columns, query } => self.renamed_query(query, columns),
                CreateBody::Pipeline(pipeline) => self.pipeline(pipeline),
                _ => Err(Error::new(format!("the stored definition of {name} is not a view"))),
            })?,
            _ => {
                return Err(
                    Error::new(format!("\"{name}\" is a {}, which cannot be read", definition.kind.name())).about(name)
                );
            }
        };
        Ok(Table { expansion: Some(expansion), ..Table::default() })
    }

    /// Parses a view's or macro's stored text again, and binds it.
    fn expand<T>(&self, definition: &Definition, bind: impl FnOnce(&CreateBody) -> Result<T>) -> Result<T> {
        let name = &definition.name;
        if self.expanding.borrow().len() >= EXPANSION_DEPTH_MAX {
            return Err(
                Error::new(format!("views and functions are nested more than {EXPANSION_DEPTH_MAX} deep")).about(name)
            );
        }
        let Command::Create(create) = Statement::stored(name, &definition.text)?.command else {
            return Err(Error::new(format!("the stored definition of {name} defines nothing")));
        };
        self.expanding.borrow_mut().push(name.clone());
        let bound = bind(&create.body);
        self.expanding.borrow_mut().pop();
        bound.map_err(|error| error.unplaced().about(name))
    }
}

impl ContextProvider for Binder<'_> {
    fn get_table_source(&self, name: TableReference) -> datafusion_common::Result<Arc<dyn TableSource>> {
        match (&self.target, name.schema()) {
            (Some(target), _) if name.table() == INSERT_TARGET => Ok(target.clone()),
            (_, None | Some("public")) => Ok(Arc::new(self.table(name.table())?)),
            (_, Some(schema)) => Err(Error::unknown("schema", schema, ["public"]).into()),
        }
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        static PLANNERS: LazyLock<Vec<Arc<dyn ExprPlanner>>> = LazyLock::new(operators::planners);
        &PLANNERS
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        static PLANNERS: LazyLock<[Arc<dyn RelationPlanner>; 1]> = LazyLock::new(|| [Arc::new(relations::Relations)]);
        &*PLANNERS
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(types::Types(self.arguments.types.clone())))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        functions::scalar(name).or_else(|| self.bound(name)?.scalar())
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        functions::aggregate(name).or_else(|| self.bound(name)?.aggregate())
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        functions::window(name)
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        functions::options()
    }

    // DataFusion lists functions only to suggest one, and `prepare` has done that before it could.
    fn udf_names(&self) -> Vec<String> {
        functions::names().map(Into::into).collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udwf_names(&self) -> Vec<String> {
        Vec::new()
    }
}

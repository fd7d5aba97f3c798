//! Plans INSERT, UPDATE and DELETE as queries that give the rows to add and to remove.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::DFSchema;
use datafusion_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use sqlparser::ast::{self, AssignmentTarget, FromTable, Ident, TableFactor, TableObject, TableWithJoins};

use crate::logical::arguments::position;
use crate::logical::{Binder, INSERT_TARGET, Table};
use crate::script::{Select, name_of, stored_expr};
use crate::{Column, Command, Error, Feed, Indexes, InputColumn, Kind, Planner, Query, Relation, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteKind {
    /// The query gives new rows.
    Insert,
    /// The query gives each old row's columns, then its new ones.
    Update,
    /// The query gives old rows.
    Delete,
}

/// The rows are those of the table's [`Feed`]: they have no computed columns.
pub struct Write {
    pub table: String,
    pub kind: WriteKind,
    pub query: Query,
}

fn last_name(name: &ast::ObjectName) -> String {
    name.0.last().and_then(|part| part.as_ident()).map(name_of).unwrap_or_default()
}

/// A parsed INSERT, UPDATE or DELETE.
pub type WriteSyntax = ast::Statement;

/// The name of the table that a statement writes.
pub fn written_table(statement: &WriteSyntax) -> String {
    let table = match statement {
        ast::Statement::Insert(ast::Insert { table: TableObject::TableName(name), .. }) => return last_name(name),
        ast::Statement::Update(update) => Some(&update.table),
        ast::Statement::Delete(ast::Delete {
            from: FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from),
            ..
        }) => from.first(),
        _ => None,
    };
    if let Some(TableFactor::Table { name, .. }) = table.map(|table| &table.relation) {
        last_name(name)
    } else {
        String::new()
    }
}

fn unsupported(what: &str, hint: &str) -> Error {
    Error::new(format!("not supported: {what}")).about(what.split(' ').next_back().unwrap_or(what)).hint(hint)
}

/// Replaces each DEFAULT in VALUES. `named` are the columns that the INSERT lists, if any.
fn fill_defaults(rows: &mut ast::SetExpr, named: &[ast::ObjectName], feed: &Feed) -> Result<()> {
    let ast::SetExpr::Values(values) = rows else { return Ok(()) };
    for (position, value) in values.rows.iter_mut().flat_map(|row| row.content.iter_mut().enumerate()) {
        if matches!(value, ast::Expr::Identifier(word) if word.quote_style.is_none() && name_of(word) == "default") {
            let input = match named.get(position) {
                Some(name) => feed.columns.iter().find(|input| input.name == last_name(name)),
                None => feed.columns.get(position),
            };
            *value = stored_expr(input.and_then(|input| input.default.as_deref()).unwrap_or("NULL"))?;
        }
    }
    Ok(())
}

impl Planner<'_> {
    pub fn write(&self, statement: &ast::Statement, indexes: &dyn Indexes) -> Result<Write> {
        self.located(|| {
            let mut binder = self.binder();
            let (table, kind, plan) = self.bind_write(statement, &mut binder)?;
            Ok(Write { table, kind, query: self.query(plan, Self::mode_for(&binder, indexes))? })
        })
    }

    pub(crate) fn bind_write(
        &self,
        statement: &ast::Statement,
        binder: &mut Binder,
    ) -> Result<(String, WriteKind, LogicalPlan)> {
        Ok(match statement {
            ast::Statement::Insert(ast::Insert { returning: Some(_), .. })
            | ast::Statement::Update(ast::Update { returning: Some(_), .. })
            | ast::Statement::Delete(ast::Delete { returning: Some(_), .. }) => {
                return Err(unsupported("RETURNING", "SELECT the rows afterwards"));
            }
            ast::Statement::Insert(ast::Insert { on: Some(_), .. }) => {
                return Err(unsupported("ON CONFLICT", "a plain INSERT replaces the row with the same primary key"));
            }
            ast::Statement::Insert(insert) => self.insert(insert.clone(), binder)?,
            ast::Statement::Update(update @ ast::Update { from: None, limit: None, .. }) => {
                self.change(&update.table, Some(&update.assignments), &update.selection, binder)?
            }
            ast::Statement::Delete(ast::Delete {
                from: FromTable::WithFromKeyword(from),
                using: None,
                limit: None,
                selection,
                ..
            }) if from.len() == 1 => self.change(&from[0], None, selection, binder)?,
            _ => {
                return Err(unsupported(
                    "this form of the statement",
                    "name one table, and use subqueries for anything else",
                ));
            }
        })
    }

    /// An argument that an UPDATE assigns to a column has that column's type.
    pub(crate) fn infer_assigned(&self, types: &mut [Option<DataType>]) -> Option<()> {
        let Command::Write(write) = &self.statement.command else { return None };
        let ast::Statement::Update(update) = &**write else { return None };
        let (_, feed) = self.target(&written_table(write)).ok()?;
        for ast::Assignment { target, value } in &update.assignments {
            if let (AssignmentTarget::ColumnName(column), ast::Expr::Value(value)) = (target, value)
                && let Some(known) = position(&value.to_string()).and_then(|at| types.get_mut(at))
                && let Some(input) = feed.columns.iter().find(|input| input.name == last_name(column))
            {
                known.get_or_insert(input.data_type.clone());
            }
        }
        Some(())
    }

    /// A relation whose rows are sent to it takes an INSERT too, but no other write.
    fn pushed(&self, name: &str) -> Option<(&Relation, &Feed)> {
        let relation = self.catalog.relation(name)?;
        let is_pushed = |feed: &&Feed| feed.options.get("connector").is_some_and(|it| it.eq_ignore_ascii_case("http"));
        Some((relation, relation.feed.as_ref().filter(is_pushed)?))
    }

    fn target(&self, name: &str) -> Result<(&Relation, &Feed)> {
        let definition = self
            .catalog
            .get(Kind::Table, name)
            .ok_or_else(|| Error::unknown("table", name, self.catalog.names(Kind::Table)))?;
        let written = definition
            .relation()
            .and_then(|relation| Some((relation, relation.feed.as_ref().filter(|feed| feed.options.is_empty())?)));
        written.ok_or_else(|| {
            Error::new(format!(
                "\"{name}\" cannot be written: its rows come from its {}",
                if definition.reads.is_empty() { "connector" } else { "query" }
            ))
            .about(name)
        })
    }

    fn insert(&self, mut insert: ast::Insert, binder: &mut Binder) -> Result<(String, WriteKind, LogicalPlan)> {
        let TableObject::TableName(name) = &insert.table else { return Err(Error::new("expected a table's name")) };
        let name = last_name(name);
        let (_, feed) = self.pushed(&name).map_or_else(|| self.target(&name), Ok)?;
        let columns: Vec<Column> = feed.columns.iter().map(InputColumn::column).collect();
        if insert.columns.is_empty() && feed.columns.iter().any(|input| input.metadata.is_some()) {
            let given = feed.columns.iter().filter(|input| input.metadata.is_none());
            insert.columns = given.map(|input| vec![Ident::with_quote('"', &input.name)].into()).collect();
        }
        let mut target = Table::of(&columns);
        for (input, default) in feed.columns.iter().filter_map(|input| Some((input, input.default.as_ref()?))) {
            target.defaults.push((input.name.clone(), binder.expr(stored_expr(default)?, &DFSchema::empty())?));
        }
        binder.target = Some(Arc::new(target));
        insert.table = TableObject::TableName(vec![Ident::with_quote('"', INSERT_TARGET)].into());
        if let Some(source) = &mut insert.source {
            crate::logical::name_outputs(source);
            fill_defaults(&mut source.body, &insert.columns, feed)?;
        }
        match binder.statement(ast::Statement::Insert(insert))? {
            LogicalPlan::Dml(planned) => Ok((name, WriteKind::Insert, Arc::unwrap_or_clone(planned.input))),
            _ => Err(Error::new("expected VALUES or a query")),
        }
    }

    fn change(
        &self,
        table: &TableWithJoins,
        assignments: Option<&[ast::Assignment]>,
        condition: &Option<ast::Expr>,
        binder: &Binder,
    ) -> Result<(String, WriteKind, LogicalPlan)> {
        let (TableFactor::Table { name, args: None, .. }, []) = (&table.relation, &table.joins[..]) else {
            return Err(Error::new("expected a table's name"));
        };
        let name = last_name(name);
        let (relation, feed) = self.target(&name)?;
        if relation.traits.append_only {
            let error = Error::new(format!(
                "\"{name}\" takes only inserts, because it has a watermark or a column computed from the clock"
            ));
            return Err(error.about(name).hint("give it a primary key, or compute that column in a view"));
        }
        let old: Vec<ast::Expr> =
            feed.columns.iter().map(|input| ast::Expr::Identifier(Ident::with_quote('"', &input.name))).collect();
        let mut new = if assignments.is_some() { old.clone() } else { Vec::new() };
        for assignment in assignments.into_iter().flatten() {
            let AssignmentTarget::ColumnName(column) = &assignment.target else {
                return Err(Error::new("set one column at a time"));
            };
            let (column, names) = (last_name(column), || feed.columns.iter().map(|input| input.name.as_str()));
            new[names().position(|own| own == column).ok_or_else(|| Error::unknown("column", &column, names()))?] =
                assignment.value.clone();
        }
        let rows = binder.query(&Select::of([old, new].concat(), vec![table.clone()], condition.clone()))?;
        let stored = rows.schema().columns().into_iter().zip(feed.columns.iter().cycle());
        let stored = stored
            .map(|(column, input)| cast(Expr::Column(column.clone()), input.data_type.clone()).alias(column.name));
        let plan = LogicalPlanBuilder::from(rows.clone()).project(stored)?.build()?;
        Ok((name, if assignments.is_some() { WriteKind::Update } else { WriteKind::Delete }, plan))
    }
}

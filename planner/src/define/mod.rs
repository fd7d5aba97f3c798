//! Plans CREATE statements and pipelines.

mod table;

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion_expr::LogicalPlan;
use sqlparser::ast;

use crate::logical::{Binder, Table, keeps_state};
use crate::lower::{Lowerer, Mode};
use crate::plan::{Mark, TimeRole};
use crate::script::{ColumnKind, CreateBody, Select};
use crate::{Body, Column, Command, Create, Definition, Error, Kind, Options, Planner, Relation, Result, Shell};

impl Create {
    /// If it has a connector and no column that records fill: its options, and the column that has a watermark.
    pub fn left_to_infer(&self) -> Option<(&Options, Option<&str>)> {
        let CreateBody::Table(table) = &*self.body else { return None };
        let declares =
            table.columns.iter().any(|column| matches!(column.kind, ColumnKind::Read { metadata: None, .. }));
        let time_column = table.watermark.as_ref().map(|(column, _)| column.as_str());
        (!declares && !table.options.is_empty()).then_some((&table.options, time_column))
    }

    pub fn kind(&self) -> Kind {
        match &*self.body {
            CreateBody::Table(table) if table.keeps_rows => Kind::Table,
            CreateBody::Table(_) => Kind::Source,
            CreateBody::MaterializedView { .. } => Kind::MaterializedView,
            CreateBody::View { .. } => Kind::View,
            CreateBody::Sink { .. } => Kind::Sink,
            CreateBody::Drpc { .. } => Kind::Drpc,
            CreateBody::Macro { .. } | CreateBody::Shell { .. } => Kind::Function,
            CreateBody::Index { .. } => Kind::Index,
            CreateBody::Pipeline(pipeline) if pipeline.input.is_none() => Kind::Drpc,
            CreateBody::Pipeline(pipeline) if keeps_state(pipeline) => Kind::MaterializedView,
            CreateBody::Pipeline(_) => Kind::View,
        }
    }
}

fn position(columns: &[Column], name: &str) -> Result<usize> {
    let names = || columns.iter().map(|column| column.name.as_str());
    names().position(|own| own == name).ok_or_else(|| Error::unknown("column", name, names()))
}

impl Planner<'_> {
    /// Plans the statement, which must be a CREATE or a SELECT. A SELECT becomes a view of its answer so far.
    pub fn define(&self) -> Result<Definition> {
        self.located(|| {
            let create = match &self.statement.command {
                Command::Create(create) => create,
                Command::Select(select) => return self.answer(select),
                _ => return Err(Error::new("this defines nothing")),
            };
            let binder = &mut Binder::new(self.catalog);
            let body = self.body(create, binder)?;
            Ok(Definition {
                name: create.name.clone(),
                kind: create.kind(),
                text: self.statement.text.clone(),
                reads: binder.reads(),
                body,
            })
        })
    }

    fn body(&self, create: &Create, binder: &mut Binder) -> Result<Body> {
        Ok(match &*create.body {
            CreateBody::Table(table) => Body::Relation(self.table(&create.name, table, binder)?),
            CreateBody::MaterializedView { columns, query, on_close } => {
                Body::Relation(self.view(binder.renamed_query(query, columns)?, *on_close, false, None)?)
            }
            CreateBody::View { columns, query } => self.expanded(binder.renamed_query(query, columns)?)?,
            CreateBody::Sink { query, on_close, options } => {
                let key = options.get("primary_key").map(|names| names.split(',').map(str::trim).collect::<Vec<_>>());
                Body::Sink {
                    relation: self.view(binder.query(query)?, *on_close, false, key.as_deref())?,
                    options: options.clone(),
                }
            }
            CreateBody::Drpc { parameters, query } => self.drpc(binder, parameters, |binder| binder.query(query))?,
            CreateBody::Pipeline(pipeline) => match create.kind() {
                Kind::Drpc => {
                    self.drpc(binder, &[("args".into(), ast::DataType::Text)], |binder| binder.pipeline(pipeline))?
                }
                Kind::View => self.expanded(binder.pipeline(pipeline)?)?,
                _ => Body::Relation(self.view(binder.pipeline(pipeline)?, false, true, None)?),
            },
            CreateBody::Macro { parameters, returns, body } => {
                let inputs = Table::of(&typed_columns(binder, parameters)?).bare_schema()?;
                binder.expr(ast::Expr::clone(body), &inputs)?;
                Body::Expanded { columns: typed_columns(binder, &[(create.name.clone(), returns.clone())])? }
            }
            CreateBody::Shell { parameters, columns, command, directory, timeout } => {
                let (parameters, columns) = (typed_columns(binder, parameters)?, typed_columns(binder, columns)?);
                if let Some(bytes) = parameters.iter().chain(&columns).find(|column| column.data_type.is_binary()) {
                    let error = Error::new("a shell function speaks JSON, which has no bytes").about(&bytes.name);
                    return Err(error.hint("pass TEXT, with encode(…) and decode(…)"));
                }
                Table::of(&columns).bare_schema()?;
                Body::Shell(Shell {
                    parameters,
                    columns,
                    command: command.clone(),
                    directory: directory.clone(),
                    timeout: *timeout,
                })
            }
            CreateBody::Index { relation, columns } => {
                let indexed = binder.definition(Kind::Table, relation)?;
                if !matches!(indexed.kind, Kind::Table | Kind::MaterializedView) {
                    return Err(Error::new(format!("a {} keeps no rows to index", indexed.kind.name())).about(relation));
                }
                Body::Index {
                    relation: relation.clone(),
                    columns: columns.iter().map(|name| position(indexed.columns(), name)).collect::<Result<_>>()?,
                }
            }
        })
    }

    /// A view holds nothing, and may be meant for ad hoc queries, so it is only checked.
    fn expanded(&self, plan: LogicalPlan) -> Result<Body> {
        Ok(Body::Expanded { columns: self.lower(&mut Lowerer::new(self.catalog, Mode::Call), plan)?.0 })
    }

    /// With a `key`, it has one row for each value of those columns.
    fn view(&self, plan: LogicalPlan, on_close: bool, emits_touched: bool, key: Option<&[&str]>) -> Result<Relation> {
        let mut lowerer = Lowerer::new(self.catalog, Mode::View);
        lowerer.emits_touched = emits_touched;
        let (columns, rows) = self.lower(&mut lowerer, plan)?;
        let mut rows = lowerer.pick(&rows, 0..columns.len());
        if on_close {
            rows = lowerer.close_windows(&rows)?;
        }
        if let Some(key) = key {
            rows = lowerer.one_for_each(&rows, key.iter().map(|name| position(&columns, name)).collect::<Result<_>>()?);
        }
        let mut traits = rows.traits.clone();
        traits.times.retain(|(_, role)| !matches!(role, TimeRole::Sealed { mark: Mark::Local(_), .. }));
        Ok(Relation { columns, traits, plan: lowerer.finish(&rows, None), feed: None })
    }

    fn answer(&self, select: &Select) -> Result<Definition> {
        let binder = Binder::new(self.catalog);
        let body = Body::Relation(self.query(binder.query(select)?, Mode::Answer)?.into());
        Ok(Definition {
            name: self.statement.answer_name(),
            kind: Kind::MaterializedView,
            text: self.statement.text.clone(),
            reads: binder.reads(),
            body,
        })
    }

    fn drpc(
        &self,
        binder: &mut Binder,
        parameters: &[(String, ast::DataType)],
        bind: impl FnOnce(&Binder) -> Result<LogicalPlan>,
    ) -> Result<Body> {
        let parameters = typed_columns(binder, parameters)?;
        binder.parameters = Some(
            parameters
                .iter()
                .map(|parameter| Arc::new(Field::new(&parameter.name, parameter.data_type.clone(), true)))
                .collect(),
        );
        let query = self.query(bind(binder)?, Mode::Call)?;
        if let Some(source) = query.plan.relations().find(|name| self.catalog.is_source(name)) {
            let error = Error::new(format!(
                "a DRPC function reads stored state, and the rows of source \"{source}\" are not kept"
            ));
            return Err(error.about(source).hint("read a materialized view of it, or make it a TABLE"));
        }
        Ok(Body::Drpc { parameters, query })
    }
}

fn typed_columns(binder: &Binder, columns: &[(String, ast::DataType)]) -> Result<Vec<Column>> {
    columns
        .iter()
        .map(|(name, data_type)| Ok(Column { name: name.clone(), data_type: binder.data_type(data_type)? }))
        .collect()
}

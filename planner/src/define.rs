//! Plans CREATE statements and pipelines.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion_expr::LogicalPlan;
use sqlparser::ast;

use crate::functions::timestamp_type;
use crate::logical::{Binder, Table, analyze_expr, keeps_state};
use crate::lower::{Lowerer, Mode, Stream, Typed, converted, typed};
use crate::plan::{Expr, Mark, Op, TimeRole, Traits};
use crate::planner::plain_type;
use crate::script::{ColumnKind, CreateBody, Select, TableSyntax};
use crate::{
    Body, Column, Command, Create, Definition, Error, Feed, InputColumn, Kind, Options, Planner, Relation, Result,
    Shell, type_name,
};

/// The metadata that tells a source's files apart, for its watermark.
const PARTITION: &str = "partition";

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
        if let Some(source) = query
            .plan
            .relations()
            .find(|name| self.catalog.get(Kind::Source, name).is_some_and(|read| read.kind == Kind::Source))
        {
            let error = Error::new(format!(
                "a DRPC function reads stored state, and the rows of source \"{source}\" are not kept"
            ));
            return Err(error.about(source).hint("read a materialized view of it, or make it a TABLE"));
        }
        Ok(Body::Drpc { parameters, query })
    }

    fn table(&self, name: &str, table: &TableSyntax, binder: &Binder) -> Result<Relation> {
        let is_written = table.options.is_empty();
        if is_written && !table.keeps_rows {
            return Err(Error::new("a source needs a connector").hint("add WITH (connector = 'file', path = '…')"));
        }
        let sampled = self.inferred.as_ref().map_or(&[][..], |inferred| &inferred.columns);
        let primary_key = match &self.inferred {
            Some(inferred) if table.primary_key.is_empty() => &inferred.primary_key,
            _ => &table.primary_key,
        };
        let mut inputs = input_columns(table, sampled, binder)?;
        inputs.iter_mut().for_each(|input| input.not_null |= primary_key.contains(&input.name));
        let declared = inputs.len();
        if table.watermark.is_some() && !is_written {
            inputs.push(InputColumn {
                name: format!("#{PARTITION}"),
                data_type: DataType::Int64,
                not_null: false,
                metadata: Some(PARTITION.into()),
                default: None,
            });
        }
        let mut lowerer = Lowerer::new(self.catalog, Mode::View);
        let traits = Traits { append_only: true, sources: [name.to_string()].into(), ..Traits::default() };
        let mut rows =
            lowerer.add(Op::Input, &[], inputs.iter().map(|input| input.data_type.clone()).collect(), traits);
        let mut known: Vec<Column> = inputs
            .iter()
            .map(|input| Column { name: input.name.clone(), data_type: input.data_type.clone() })
            .collect();
        let mut is_volatile = false;
        // For each known column, the inputs that it is made from.
        let mut roots: Vec<Vec<usize>> = (0..inputs.len()).map(|input| vec![input]).collect();
        for column in &table.columns {
            if let ColumnKind::Computed(syntax) = &column.kind {
                let computed = self.over_columns(binder, syntax, &known)?;
                let data_type = plain_type(&computed.1);
                is_volatile |= computed.0.volatile_function().is_some();
                let mut own = Vec::new();
                computed.0.visit_columns(|column| own.extend(&roots[column]));
                roots.push(own);
                rows = lowerer.extend(&rows, vec![converted(computed, &data_type)])?;
                lowerer.label(&rows, known.len(), &column.name);
                known.push(Column { name: column.name.clone(), data_type });
            }
        }
        let mut watermark = None;
        if let Some((column, syntax)) = &table.watermark {
            let column = position(&known, column)?;
            let time = self.over_columns(binder, syntax, &known)?;
            if let Some(other) =
                [&known[column].data_type, &time.1].into_iter().find(|of| !matches!(of, DataType::Timestamp(..)))
            {
                return Err(Error::new(format!("a watermark needs a timestamp, not {}", type_name(other)))
                    .about("watermark")
                    .hint("add a computed column, such as ts AS to_timestamp(seconds)"));
            }
            let partition = if is_written { (Expr::int(0), DataType::Int64) } else { rows.column(declared) };
            let times = lowerer.project(&rows, vec![converted(time, &timestamp_type(false)), partition])?;
            watermark =
                Some(lowerer.add(Op::Watermark { from_source: true }, &[&times], Vec::new(), Traits::default()).node);
            rows.traits.times.push((column, TimeRole::Event(Mark::Source(name.into()))));
        }
        let names = sampled.iter().map(|column| &column.name).chain(table.columns.iter().map(|column| &column.name));
        let places = names.map(|name| position(&known, name)).collect::<Result<Vec<_>>>()?;
        let columns: Vec<Column> = places.iter().map(|&place| known[place].clone()).collect();
        let rows = lowerer.pick(&rows, places);
        // Event time and volatile columns cannot be taken back, so such a table takes only inserts.
        let rows =
            keyed(&mut lowerer, rows, primary_key, &columns, is_written && table.watermark.is_none() && !is_volatile)?;
        let mut key = Vec::new();
        for name in primary_key {
            for &root in &roots[position(&known, name)?] {
                key.extend((!key.contains(&root)).then_some(root));
            }
        }
        let feed = Feed { columns: inputs, key, inferred: self.inferred.clone(), options: table.options.clone() };
        Ok(Relation { columns, traits: rows.traits.clone(), plan: lowerer.finish(&rows, watermark), feed: Some(feed) })
    }

    fn over_columns(&self, binder: &Binder, syntax: &ast::Expr, columns: &[Column]) -> Result<Typed> {
        let schema = Arc::new(Table::of(columns).bare_schema()?);
        typed(
            &analyze_expr(binder.expr(syntax.clone(), &schema)?, schema.clone(), &mut self.warnings.borrow_mut())?,
            &schema,
        )
    }
}

fn keyed(
    lowerer: &mut Lowerer,
    mut rows: Stream,
    primary_key: &[String],
    columns: &[Column],
    can_delete: bool,
) -> Result<Stream> {
    if !primary_key.is_empty() {
        let key = primary_key.iter().map(|name| position(columns, name)).collect::<Result<_>>()?;
        return Ok(lowerer.upsert(&rows, key));
    }
    if can_delete {
        rows.traits = rows.traits.keyed(0);
    }
    Ok(rows)
}

fn typed_columns(binder: &Binder, columns: &[(String, ast::DataType)]) -> Result<Vec<Column>> {
    columns
        .iter()
        .map(|(name, data_type)| Ok(Column { name: name.clone(), data_type: binder.data_type(data_type)? }))
        .collect()
}

fn input_columns(table: &TableSyntax, sampled: &[InputColumn], binder: &Binder) -> Result<Vec<InputColumn>> {
    let mut inputs = sampled.to_vec();
    for (position, column) in table.columns.iter().enumerate() {
        let name = column.name.clone();
        if table.columns[..position].iter().any(|earlier| earlier.name == name) {
            return Err(Error::new(format!("there are two columns named \"{name}\"")).about(name));
        }
        if sampled.iter().any(|input| input.name == name) {
            return Err(Error::new(format!("the input has a column named \"{name}\" too")).about(name));
        }
        let ColumnKind::Read { data_type, not_null, metadata, default } = &column.kind else { continue };
        match (table.options.is_empty(), metadata, default) {
            (true, Some(_), _) => return Err(Error::new("only a connector has metadata").about("metadata")),
            (false, _, Some(_)) => {
                return Err(Error::new("DEFAULT applies only to INSERT")
                    .about("default")
                    .hint("add a computed column with coalesce(…)"));
            }
            _ => {}
        }

        inputs.push(InputColumn {
            name,
            data_type: binder.data_type(data_type)?,
            not_null: *not_null,
            metadata: metadata.clone(),
            default: default.clone(),
        });
    }
    if inputs.is_empty() { Err(Error::new("at least one column must not be computed")) } else { Ok(inputs) }
}

//! Plans a table or a source: its inputs, computed columns, watermark and primary key.

use std::sync::Arc;

use arrow::datatypes::DataType;
use sqlparser::ast;

use super::position;
use crate::functions::timestamp_type;
use crate::logical::{Binder, Table, analyze_expr};
use crate::lower::{Lowerer, Mode, Stream, Typed, converted, typed};
use crate::plan::{Expr, Mark, Op, TimeRole, Traits};
use crate::planner::plain_type;
use crate::script::{ColumnKind, TableSyntax};
use crate::{Column, Error, Feed, InputColumn, Planner, Relation, Result, type_name};

/// The metadata that tells a source's files apart, for its watermark.
const PARTITION: &str = "partition";

impl Planner<'_> {
    pub(super) fn table(&self, name: &str, table: &TableSyntax, binder: &Binder) -> Result<Relation> {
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
        let mut known: Vec<Column> = inputs.iter().map(InputColumn::column).collect();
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

fn input_columns(table: &TableSyntax, sampled: &[InputColumn], binder: &Binder) -> Result<Vec<InputColumn>> {
    let mut inputs = sampled.to_vec();
    for (position, column) in table.columns.iter().enumerate() {
        let name = column.name.clone();
        if table.columns[..position].iter().any(|earlier| earlier.name == name) {
            return Err(Error::repeated_column(&name));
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

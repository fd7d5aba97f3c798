//! A statement that has been read and planned.

use std::sync::Arc;

use arrow::datatypes::DataType;
use pgwire::api::Type;
use pgwire::messages::data::{FieldDescription, RowDescription};
use tine_engine::{Column, Prepared, Session, split_statements};
use tokio::task::spawn_blocking;

use super::catalog::Catalog;
use super::command::Command;
use super::connection::Connection;
use super::copy::{Copy, Layout};
use super::problem::{Problem, Result, without_nul};
use super::values::{is_binary, modifier, postgres_type, size_of, tine_type};
use super::words::first_word;

pub(super) struct Statement {
    pub action: Action,
    pub parameters: Vec<Type>,
    /// Those of its DataRow messages.
    pub columns: Option<Arc<[Column]>>,
    pub text_bytes: usize,
}

pub(super) enum Action {
    Nothing,
    Command(Command),
    Engine(Plan),
    CopyOut(Plan, Layout),
    CopyIn { table: String, columns: Vec<String>, layout: Layout },
}

pub(super) struct Plan {
    pub sql: String,
    pub prepared: Prepared,
    /// The plan holds a copy of the catalog, so it is good for one use.
    pub reads_catalog: bool,
}

impl Statement {
    pub fn plan(&self) -> Option<&Plan> {
        match &self.action {
            Action::Engine(plan) | Action::CopyOut(plan, _) => Some(plan),
            _ => None,
        }
    }

    pub fn row_description(&self, formats: &[i16]) -> Option<RowDescription> {
        let field = |(position, Column { name, data_type }): (usize, &Column)| {
            let (of, format) = (postgres_type(data_type), is_binary(formats, position).into());
            FieldDescription::new(without_nul(name), 0, 0, of.oid(), size_of(&of), modifier(data_type), format)
        };
        Some(RowDescription::new(self.columns.as_ref()?.iter().enumerate().map(field).collect()))
    }
}

impl Connection {
    /// `declared` has the OIDs of the parameters' types, with 0 for any that the server should choose.
    pub async fn prepare(&self, sql: &str, declared: &[u32]) -> Result<Statement> {
        let mut declared: Vec<_> =
            declared.iter().map(|oid| Type::from_oid(*oid).filter(|of| *of != Type::UNKNOWN)).collect();
        let types = declared.iter().map(|of| tine_type(of.as_ref()?)).collect();
        let first_word = first_word(sql);
        let command = Command::parse(&first_word, sql)?;
        if !matches!(command, Some(Command::Commit | Command::Rollback)) && first_word != "rollback" {
            self.block.check()?;
        }
        let action = match command {
            Some(command) => Action::Command(command),
            None if first_word.is_empty() && split_statements(sql)?.is_empty() => Action::Nothing,
            None if first_word == "copy" => match Copy::parse(sql)? {
                Copy::In { table, columns, layout } => Action::CopyIn { table, columns, layout },
                Copy::Out { query, layout } => {
                    Action::CopyOut(self.plan(query, types).await.map_err(Problem::without_position)?, layout)
                }
            },
            None => Action::Engine(self.plan(sql.into(), types).await?),
        };
        let columns = match &action {
            Action::Engine(plan) => plan.prepared.columns().cloned(),
            Action::Command(Command::Show(name)) => {
                Some([Column { name: name.to_string(), data_type: DataType::Utf8View }].into())
            }
            _ => None,
        };
        if columns.as_ref().is_some_and(|columns| columns.len() > i16::MAX as usize) {
            return Err(Problem::limit(format!("a result has more than {} columns", i16::MAX)));
        }
        let mut statement = Statement { action, parameters: Vec::new(), columns, text_bytes: sql.len() };
        let planned = statement.plan().map_or(&[][..], |plan| plan.prepared.parameters());
        declared.resize(declared.len().max(planned.len()), None);
        let inferred = planned.iter().map(postgres_type).chain(std::iter::repeat(Type::TEXT));
        statement.parameters = declared.into_iter().zip(inferred).map(|(own, other)| own.unwrap_or(other)).collect();
        Ok(statement)
    }

    pub async fn plan(&self, sql: String, types: Vec<Option<DataType>>) -> Result<Plan> {
        let catalog = Catalog::new(self);
        let session = Session::new(self.topology.clone());
        spawn_blocking(move || match catalog.translate(&sql)? {
            Some(translated) => match session.prepare(&translated, &types) {
                Ok(prepared) => Ok(Plan { sql, prepared, reads_catalog: true }),
                Err(error) => Err(Problem::from(error).without_position()),
            },
            None => Ok(Plan { prepared: session.prepare(&sql, &types)?, sql, reads_catalog: false }),
        })
        .await?
    }
}

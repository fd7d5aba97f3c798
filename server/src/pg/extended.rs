//! The extended protocol's messages: Parse, Bind, Describe, Execute and Close.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use pgwire::api::Type;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete, TARGET_TYPE_BYTE_STATEMENT,
};

use super::connection::Connection;
use super::execute::Portal;
use super::problem::{Problem, Result};
use super::statement::{Action, Statement};
use super::values::{argument, is_binary};

const STATEMENTS_MAX: usize = 10_000;
const STATEMENT_BYTES_MAX: usize = 128 << 20;
const PORTALS_MAX: usize = 1000;

/// A connection's prepared statements. The unnamed one has the empty name.
#[derive(Default)]
pub(super) struct Statements {
    by_name: HashMap<String, Arc<Statement>>,
    bytes: usize,
}

impl Statements {
    pub fn get(&self, name: &str) -> Result<&Arc<Statement>> {
        let unknown = || Problem::new("26000", format!("prepared statement \"{name}\" does not exist"));
        self.by_name.get(name).ok_or_else(unknown)
    }

    pub fn remove(&mut self, name: &str) {
        self.bytes -= self.by_name.remove(name).map_or(0, |statement| name.len() + statement.text_bytes);
    }

    fn insert(&mut self, name: String, statement: Statement) -> Result<()> {
        let bytes = self.bytes + name.len() + statement.text_bytes;
        if self.by_name.contains_key(&name) {
            return Err(Problem::new("42P05", format!("prepared statement \"{name}\" already exists")));
        }
        // The unnamed one must always fit, or the client could not send DEALLOCATE.
        if !name.is_empty() && (self.by_name.len() >= STATEMENTS_MAX || bytes > STATEMENT_BYTES_MAX) {
            let most = format!("{STATEMENTS_MAX} prepared statements, of {} MiB in all", STATEMENT_BYTES_MAX >> 20);
            return Err(
                Problem::limit(format!("a connection holds at most {most}")).hint("close some, or DEALLOCATE ALL")
            );
        }
        self.bytes = bytes;
        self.by_name.insert(name, Arc::new(statement));
        Ok(())
    }
}

fn unknown_portal(name: &str) -> Problem {
    Problem::new("34000", format!("portal \"{name}\" does not exist"))
}

fn check_formats(formats: &[i16], count: usize) -> Result<()> {
    match (formats.len() <= 1 || formats.len() == count) && formats.iter().all(|format| matches!(format, 0 | 1)) {
        true => Ok(()),
        false => Err(Problem::violation(format!("the format codes of a Bind do not fit its {count} values"))),
    }
}

impl Connection {
    pub async fn parse(&mut self, parse: Parse) -> Result<()> {
        let name = parse.name.unwrap_or_default();
        if name.is_empty() {
            self.statements.remove("");
        }
        let statement = self.prepare(&parse.query, &parse.type_oids).await?;
        self.statements.insert(name, statement)?;
        self.wire.send(ParseComplete::new())
    }

    pub async fn bind(&mut self, bind: Bind) -> Result<()> {
        let name = bind.portal_name.unwrap_or_default();
        if !name.is_empty() && self.portals.contains_key(&name) {
            return Err(Problem::new("42P03", format!("portal \"{name}\" already exists")));
        } else if self.portals.len() >= PORTALS_MAX {
            return Err(Problem::limit(format!("a transaction holds at most {PORTALS_MAX} portals")));
        }
        let statement = self.statements.get(&bind.statement_name.unwrap_or_default())?.clone();
        let (given, wanted) = (bind.parameters.len(), statement.parameters.len());
        if given != wanted {
            return Err(Problem::violation(format!("the statement takes {wanted} parameters, but was given {given}")));
        }
        check_formats(&bind.parameter_format_codes, given)?;
        if let Some(columns) = &statement.columns {
            check_formats(&bind.result_column_format_codes, columns.len())?;
        }
        let mut portal = Portal { formats: bind.result_column_format_codes, ..Portal::new(statement.clone()) };
        if let Some(plan) = statement.plan() {
            let planned = plan.prepared.parameters();
            for (position, planned) in planned.iter().enumerate() {
                let (value, of) = (bind.parameters[position].as_deref(), &statement.parameters[position]);
                let decoded = argument(value, of, is_binary(&bind.parameter_format_codes, position), planned);
                portal
                    .arguments
                    .push(decoded.map_err(|problem| problem.context(format!("parameter ${}", position + 1)))?);
            }
            // Only a decimal that does not fit its planned type comes as a decimal.
            let own_type = |array: &ArrayRef| Some(array.data_type().clone()).filter(|of| of.is_decimal());
            if plan.reads_catalog || portal.arguments.iter().any(|array| own_type(array).is_some()) {
                let types =
                    portal.arguments.iter().zip(planned).map(|(array, of)| own_type(array).or(Some(of.clone())));
                portal.replanned = Some(self.plan(plan.sql.clone(), types.collect()).await?.prepared);
            }
        }
        self.portals.insert(name, portal);
        self.wire.send(BindComplete::new())
    }

    pub fn describe(&mut self, describe: Describe) -> Result<()> {
        let name = describe.name.unwrap_or_default();
        let description = if describe.target_type == TARGET_TYPE_BYTE_STATEMENT {
            let statement = self.statements.get(&name)?;
            self.wire.send(ParameterDescription::new(statement.parameters.iter().map(Type::oid).collect()))?;
            statement.row_description(&[])
        } else {
            let portal = self.portals.get(&name).ok_or_else(|| unknown_portal(&name))?;
            portal.statement.row_description(&portal.formats)
        };
        match description {
            Some(description) => self.wire.send(description),
            None => self.wire.send(NoData::new()),
        }
    }

    pub async fn execute_portal(&mut self, execute: Execute) -> Result<()> {
        let name = execute.name.unwrap_or_default();
        let mut portal = self.portals.remove(&name).ok_or_else(|| unknown_portal(&name))?;
        let limit = usize::try_from(execute.max_rows).ok().filter(|rows| *rows > 0).unwrap_or(usize::MAX);
        // The Sync that ends a COPY comes after its data.
        let is_last = matches!(portal.statement.action, Action::CopyIn { .. }) || self.wire.is_sync_next().await?;
        self.execute(&mut portal, limit, is_last).await?;
        // What gives no rows must not run twice.
        if portal.statement.columns.is_some() {
            self.portals.insert(name, portal);
        }
        Ok(())
    }

    pub fn close(&mut self, close: Close) -> Result<()> {
        let name = close.name.unwrap_or_default();
        match close.target_type {
            TARGET_TYPE_BYTE_STATEMENT => self.statements.remove(&name),
            _ => drop(self.portals.remove(&name)),
        }
        self.wire.send(CloseComplete::new())
    }
}

//! Running a statement, and sending its rows.

use std::fmt::{Display, Write};
use std::sync::Arc;

use arrow::array::ArrayRef;
use bytes::BufMut;
use pgwire::messages::copy::MESSAGE_TYPE_BYTE_COPY_DATA;
use pgwire::messages::data::MESSAGE_TYPE_BYTE_DATA_ROW;
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{EmptyQueryResponse, MESSAGE_TYPE_BYTE_COMMAND_COMPLETE};
use tine_engine::{Column, Prepared, Quick, Stop};

use super::connection::Connection;
use super::copy::Writer;
use super::cursor::Cursor;
use super::problem::{Problem, Result};
use super::statement::{Action, Plan, Statement};
use super::transaction::{Block, Effect};
use super::values::{Encoder, is_binary, postgres_type};

/// A statement with its arguments.
pub(super) struct Portal {
    pub statement: Arc<Statement>,
    /// In place of the statement's own plan.
    pub replanned: Option<Prepared>,
    pub arguments: Vec<ArrayRef>,
    pub formats: Vec<i16>,
    /// Once it has started.
    pub cursor: Option<Cursor>,
}

/// The messages that carry rows.
pub(super) enum Shape<'a, 'b> {
    Rows { formats: &'a [i16], limit: usize },
    Copy(&'a mut Writer<'b>),
}

impl Portal {
    pub fn new(statement: Arc<Statement>) -> Self {
        Self { statement, replanned: None, arguments: Vec::new(), formats: Vec::new(), cursor: None }
    }
}

impl Connection {
    /// Sends at most `limit` rows. `is_last`: no other statement follows before the Sync.
    pub async fn execute(&mut self, portal: &mut Portal, limit: usize, is_last: bool) -> Result<()> {
        let statement = portal.statement.clone();
        self.interrupts.start_timer(self.settings.timeout);
        let returns_to_savepoint = statement.plan().is_some_and(|plan| plan.prepared.verb() == "ROLLBACK");
        if !matches!(statement.action, Action::Command(_) | Action::Nothing) && !returns_to_savepoint {
            self.block.check()?;
        }
        let (verb, mut cursor) = match &statement.action {
            Action::Nothing => return self.wire.send(EmptyQueryResponse::new()),
            Action::Command(command) => self.obey(command).await.map(|(tag, rows)| (tag, Cursor::of(rows, 0)))?,
            Action::Engine(plan) => (plan.prepared.verb(), self.start(plan, portal, is_last).await?),
            Action::CopyIn { table, columns, layout } => {
                ("COPY", Cursor::of(None, Box::pin(self.copy_in(table, columns, layout)).await?))
            }
            Action::CopyOut(plan, layout) => {
                let columns =
                    plan.prepared.columns().ok_or_else(|| Problem::unsupported("COPY of what gives no rows"))?;
                let cursor = self.start(plan, portal, is_last).await?;
                ("COPY", Cursor::of(None, Box::pin(self.copy_out(cursor, columns, layout)).await?))
            }
        };
        if returns_to_savepoint && self.block == Block::Failed {
            self.block = Block::Open;
        }
        let mut count = cursor.written;
        if let Some(columns) = &statement.columns {
            count = self.send_rows(&mut cursor, columns, Shape::Rows { formats: &portal.formats, limit }).await?;
        }
        portal.cursor = Some(cursor);
        if statement.columns.is_some() && count == limit {
            return self.wire.send(PortalSuspended::new());
        }
        // Some clients take the tag as the acknowledgement.
        if is_last && self.block == Block::None {
            self.commit_writes().await?;
        }
        match verb {
            "INSERT" => self.complete(format_args!("INSERT 0 {count}")),
            "UPDATE" | "DELETE" | "COPY" => self.complete(format_args!("{verb} {count}")),
            "SHOW" | "EXPLAIN" => self.complete(verb),
            _ if statement.columns.is_some() => self.complete(format_args!("SELECT {count}")),
            _ => self.complete(verb),
        }
    }

    pub fn complete(&mut self, tag: impl Display) -> Result<()> {
        self.wire.send_with(MESSAGE_TYPE_BYTE_COMMAND_COMPLETE, |out| {
            write!(out, "{tag}\0").map_err(|error| Problem::new("XX000", error))
        })
    }

    /// Starts the portal, or goes on from where it was suspended.
    async fn start(&mut self, plan: &Plan, portal: &mut Portal, is_last: bool) -> Result<Cursor> {
        if let Some(cursor) = portal.cursor.take() {
            return Ok(cursor);
        }
        let prepared = portal.replanned.as_ref().unwrap_or(&plan.prepared);
        let gives_rows = prepared.columns().is_some();
        self.enter(Effect::of(prepared.verb(), gives_rows), is_last).await?;
        let mut session = self.session().await?;
        match session.execute_quickly(prepared, &portal.arguments).transpose()? {
            Some(Quick::Rows(rows)) => return Ok(Cursor::of(Some(rows), 0)),
            Some(Quick::Writing(receipt)) => return Ok(Cursor::of(None, receipt.await?)),
            None => self.stop = Stop::default(),
        }
        let (prepared, arguments, stop) = (prepared.clone(), std::mem::take(&mut portal.arguments), self.stop.clone());
        let mut cursor = Cursor::spawn(move |show| session.execute(&prepared, &arguments, &stop, show));
        if !gives_rows {
            self.finish(&mut cursor).await?;
        }
        Ok(cursor)
    }

    /// Gives the number sent. `columns` are those that the client has been told to expect.
    pub async fn send_rows(
        &mut self,
        cursor: &mut Cursor,
        columns: &[Column],
        mut shape: Shape<'_, '_>,
    ) -> Result<usize> {
        let (mut count, limit) = (0, if let Shape::Rows { limit, .. } = shape { limit } else { usize::MAX });
        while count < limit
            && let Some(mut rows) = self.next_rows(cursor).await?
        {
            let expected = columns.iter().map(|column| postgres_type(&column.data_type));
            if !rows.arrays.iter().map(|array| postgres_type(array.data_type())).eq(expected) {
                return Err(Problem::stale_plan());
            }
            let wanted = limit - count;
            if rows.len() > wanted {
                cursor.ready.push_front(rows.slice(wanted, rows.len() - wanted));
                rows = rows.slice(0, wanted);
            }
            let encoders = Encoder::for_each_column(&rows, |column| match &shape {
                Shape::Rows { formats, .. } => is_binary(formats, column),
                Shape::Copy(writer) => writer.is_binary(),
            })?;
            for row in 0..rows.len() {
                match &mut shape {
                    Shape::Rows { .. } => self.wire.send_with(MESSAGE_TYPE_BYTE_DATA_ROW, |out| {
                        out.put_i16(encoders.len() as i16);
                        encoders.iter().try_for_each(|encoder| encoder.write_field(row, out))
                    })?,
                    Shape::Copy(writer) => {
                        self.wire.send_with(MESSAGE_TYPE_BYTE_COPY_DATA, |out| writer.row(&encoders, row, out))?
                    }
                }
                if self.wire.is_full() {
                    self.wire.flush().await?;
                    self.attend(async {}).await?;
                }
            }
            count += rows.len();
        }
        Ok(count)
    }
}

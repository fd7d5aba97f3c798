//! The simple protocol: any number of statements in one message.

use std::sync::Arc;

use pgwire::messages::response::EmptyQueryResponse;
use tine_engine::{Parameters, Reply, Script, Stop, split_statements};

use super::catalog::reads_a_view;
use super::connection::Connection;
use super::cursor::Cursor;
use super::execute::Portal;
use super::problem::{Problem, Result};
use super::transaction::{Block, Effect};
use super::words::{Words, first_word};

/// A script would fill in `${name}`, which is plain text in any other statement.
fn is_definition(sql: &str) -> bool {
    let is_pipeline = || Words::new(sql).is_ok_and(|mut words| words.name().is_ok() && words.take("="));
    let defines = matches!(&*first_word(sql), "create" | "drpc") || sql.contains("|>") && is_pipeline();
    defines && sql.matches("${").count() == sql.matches("${env:").count()
}

impl Connection {
    pub async fn query(&mut self, text: &str) -> Result<()> {
        self.statements.remove("");
        let statements = split_statements(text)?;
        if statements.is_empty() {
            return self.wire.send(EmptyQueryResponse::new());
        }
        let start = |sql: &str| sql.as_ptr().addr() - text.as_ptr().addr();
        let mut rest = statements.as_slice();
        while let [first, ..] = rest {
            let definitions = rest.iter().take_while(|sql| is_definition(sql)).count();
            let (these, later) = rest.split_at(definitions.max(1));
            let done = match these {
                [_, .., last] => self.define(&text[start(first)..start(last) + last.len()], these.len()).await,
                _ => self.statement(first, later.is_empty()).await,
            };
            done.map_err(|problem| problem.after(&text[..start(first)]))?;
            rest = later;
        }
        Ok(())
    }

    async fn statement(&mut self, sql: &str, is_last: bool) -> Result<()> {
        let statement = Arc::new(self.prepare(sql, &[]).await?);
        if !statement.parameters.is_empty() {
            return Err(Problem::new("42P02", "there is no parameter $1"));
        }
        // Views show writes only once they commit, and no BEGIN has asked for these to wait.
        if self.block == Block::None
            && self.has_begun
            && statement.columns.is_some()
            && reads_a_view(&self.topology, sql)
        {
            self.commit_writes().await?;
        }
        if let Some(description) = statement.row_description(&[]) {
            self.wire.send(description)?;
        }
        self.execute(&mut Portal::new(statement), usize::MAX, is_last).await
    }

    /// Definitions that stand together start together, so that each sees all of the input.
    async fn define(&mut self, definitions: &str, count: usize) -> Result<()> {
        self.block.check()?;
        self.interrupts.start_timer(self.settings.timeout);
        self.enter(Effect::StandsAlone { changes: true }, false).await?;
        let mut session = self.session().await?;
        self.stop = Stop::default();
        let (text, stop) = (definitions.to_string(), self.stop.clone());
        let mut cursor = Cursor::spawn(move |show| {
            session.run(&Script::parse("query", &text, &Parameters::new())?, &stop, show).map(|()| Reply::Done)
        });
        self.finish(&mut cursor).await?;
        (0..count).try_for_each(|_| self.complete("CREATE"))
    }
}

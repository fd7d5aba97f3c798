//! Transaction blocks, and the statements that act on the connection.

use pgwire::messages::response::TransactionStatus;
use tine_engine::{Error, Rows, Stop};
use tokio::task::spawn_blocking;

use super::command::Command;
use super::connection::Connection;
use super::problem::{Problem, Result};
use super::settings::{ISOLATION, LEVELS, READ_ONLY};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Block {
    /// No BEGIN. The statements of one simple query, or those before a Sync, still commit together.
    None,
    Open,
    Failed,
}

impl Block {
    pub fn status(self) -> TransactionStatus {
        match self {
            Self::None => TransactionStatus::Idle,
            Self::Open => TransactionStatus::Transaction,
            Self::Failed => TransactionStatus::Error,
        }
    }

    pub fn check(self) -> Result<()> {
        if self == Self::Failed { Err(Error::Aborted.into()) } else { Ok(()) }
    }
}

/// How a statement bears on its transaction.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Reads,
    Writes,
    Savepoint,
    /// It cannot be undone, or needs the writes before it to be visible.
    StandsAlone {
        changes: bool,
    },
}

impl Effect {
    pub fn of(verb: &str, gives_rows: bool) -> Self {
        match verb {
            "INSERT" | "UPDATE" | "DELETE" => Self::Writes,
            "SAVEPOINT" | "RELEASE" | "ROLLBACK" => Self::Savepoint,
            "SUBSCRIBE" | "FLUSH" => Self::StandsAlone { changes: false },
            _ if gives_rows => Self::Reads,
            _ => Self::StandsAlone { changes: true },
        }
    }
}

impl Connection {
    /// Starts or ends the engine's transaction as a statement needs. `is_last`: no other follows before the Sync.
    pub async fn enter(&mut self, effect: Effect, is_last: bool) -> Result<()> {
        let changes = matches!(effect, Effect::Writes | Effect::StandsAlone { changes: true });
        if changes && self.settings.now.get(READ_ONLY) == "on" {
            return Err(Problem::new("25006", "cannot change anything in a read-only transaction"));
        }
        let is_implicit = self.block == Block::None;
        if is_implicit && matches!(effect, Effect::StandsAlone { .. }) {
            return self.commit_writes().await;
        }
        if self.has_begun || is_implicit && is_last {
            return Ok(());
        }
        let level = self.settings.now.get(ISOLATION);
        if LEVELS[2..].contains(&level) {
            let begin = format!("BEGIN ISOLATION LEVEL {level}");
            let mut session = self.session().await?;
            let begin = move || {
                session.prepare(&begin, &[]).and_then(|it| session.execute(&it, &[], &Stop::default(), &mut drop))
            };
            spawn_blocking(begin).await??;
            self.has_begun = true;
        } else if effect == Effect::Writes || effect == Effect::Savepoint && !is_implicit {
            self.session().await?.begin();
            self.has_begun = true;
        }
        Ok(())
    }

    pub async fn commit_writes(&mut self) -> Result<()> {
        if self.has_begun {
            let mut session = self.session().await?;
            self.has_begun = false;
            spawn_blocking(move || session.commit()).await??;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.block = Block::None;
        if !self.portals.is_empty() {
            self.portals.clear();
            self.stop_abandoned_query();
        }
        self.commit_writes().await?;
        self.settings.end_transaction(true);
        Ok(())
    }

    pub async fn end_implicit_transaction(&mut self) -> Result<()> {
        if self.block == Block::None { self.commit().await } else { Ok(()) }
    }

    /// Rolls an implicit transaction back. A block stays failed until the client ends it, or returns to a savepoint.
    pub async fn abort(&mut self) {
        self.portals.clear();
        self.stop.cancel();
        let mut session = self.session.lock().await;
        if self.block == Block::None {
            session.rollback();
            self.has_begun = false;
            self.settings.end_transaction(false);
        } else {
            session.fail();
            self.block = Block::Failed;
        }
    }

    /// Gives the command's tag, and any rows.
    pub async fn obey(&mut self, command: &Command) -> Result<(&'static str, Option<Rows>)> {
        let tag = match command {
            Command::Commit if self.block != Block::Failed => self.commit().await.map(|()| "COMMIT")?,
            Command::Commit | Command::Rollback => {
                self.block = Block::None;
                self.abort().await;
                "ROLLBACK"
            }
            _ if self.block == Block::Failed => return Err(Error::Aborted.into()),
            Command::Begin(modes) => {
                self.block = Block::Open;
                self.assign(modes, true).map(|()| "BEGIN")?
            }
            Command::Set { assignments, is_local } => self.assign(assignments, *is_local).map(|()| "SET")?,
            Command::Reset(Some(name)) => self.assign(&[(name, None)], false).map(|()| "RESET")?,
            Command::Reset(None) => self.settings.reset_all().map(|()| "RESET")?,
            Command::Show(name) => {
                return Ok(("SHOW", Some(Rows::of_text([name], [[self.settings.now.get(name).into()]]))));
            }
            Command::Deallocate(Some(name)) => {
                self.statements.get(name)?;
                self.statements.remove(name);
                "DEALLOCATE"
            }
            Command::Deallocate(None) => {
                self.statements = Default::default();
                "DEALLOCATE ALL"
            }
            Command::DiscardAll if self.block == Block::Open => {
                return Err(Problem::new("25001", "DISCARD ALL cannot run inside a transaction block"));
            }
            Command::DiscardAll => {
                self.statements = Default::default();
                self.settings.reset_all().map(|()| "DISCARD ALL")?
            }
            Command::Idle(tag) => tag,
        };
        Ok((tag, None))
    }

    fn assign(&mut self, assignments: &[(&'static str, Option<String>)], is_local: bool) -> Result<()> {
        assignments.iter().try_for_each(|(name, value)| {
            if *name == ISOLATION && self.has_begun && value.as_deref() != Some(self.settings.now.get(name)) {
                return Err(Problem::new("25001", "the isolation level must be set before any other statement"));
            }
            self.settings.set(name, value.as_deref(), is_local)
        })
    }
}

//! Carries out one client's requests. The command line uses it too, so that it answers alike with and without a server.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, NullArray, StringViewArray};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tine_engine::{Engine, Error, Parameters, Phase, Reply, Result, Script, Session, Stop, Subscription, Topology};
use tokio_util::sync::CancellationToken;

use super::{Message, Standing};

const LOST_TRANSACTION: &str =
    "the server has lost this transaction, as it does after ten idle minutes; ROLLBACK ends it";

/// The JSON body of `/sql` and of `submit`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    pub sql: String,
    /// The values of `$1`, `$2` and so on.
    pub params: Vec<Value>,
    /// The values of `${name}`.
    pub variables: Parameters,
    /// What errors call the text.
    pub file: Option<String>,
    /// Where relative paths start. By default it is the server's working directory.
    pub directory: Option<PathBuf>,
    pub topology: Option<String>,
    /// For `submit`.
    pub workers: Option<usize>,
    pub wants_names: bool,
    /// Whether the session keeps a transaction that this request leaves open.
    pub keeps_transaction: bool,
    /// The client takes a transaction of its session to be open.
    pub in_transaction: bool,
    /// From Nimbus: the files that came along with the script, whose commands then run in the working directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<Vec<String>>,
    /// From Nimbus, with `wants_names`: all the topologies of the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topologies: Option<Vec<String>>,
}

impl Request {
    pub fn script(&self) -> Result<Script> {
        let script = Script::parse(self.file.as_deref().unwrap_or("query"), &self.sql, &self.variables)?;
        Script::check_parameters(std::slice::from_ref(&script), &self.variables)?;
        match &self.directory {
            Some(directory) => script.anchored(directory, self.files.as_deref()),
            None => Ok(script),
        }
    }
}

/// Ends a request early: its statements, or its wait for changes.
#[derive(Clone, Default)]
pub struct Cancel {
    pub(super) stop: Stop,
    waiting: CancellationToken,
}

impl Cancel {
    /// Statements end after `patience`, and a subscription at the shutdown.
    pub(crate) fn within(shutdown: &CancellationToken, patience: Duration) -> Self {
        Self { stop: Stop::after(patience), waiting: shutdown.child_token() }
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.waiting.is_cancelled()
    }

    pub fn cancel(&self) {
        self.stop.cancel();
        self.waiting.cancel();
    }
}

/// What SUBSCRIBE does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subscribing {
    Refused,
    /// Nothing can change the state, so there is nothing to wait for.
    UntilCaughtUp,
    UntilCancelled,
}

pub struct Conversation {
    session: Option<Session>,
    pub subscribing: Subscribing,
}

impl Conversation {
    pub fn new(subscribing: Subscribing) -> Self {
        Self { session: None, subscribing }
    }

    pub(crate) fn in_transaction(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.phase() != Phase::Idle)
    }

    /// `find` gives the topology in which to run, unless a transaction is open.
    pub fn run(
        &mut self,
        find: impl FnOnce(&Script) -> Result<Arc<Topology>>,
        request: &Request,
        cancel: &Cancel,
        say: &dyn Fn(Message),
    ) -> Result<()> {
        let ran = request.script().and_then(|script| {
            if !self.in_transaction() {
                let session = self.session.insert(Session::new(find(&script)?));
                // The statements that were meant for a lost transaction must not commit one by one.
                if request.in_transaction {
                    say(Message::Warning(LOST_TRANSACTION.into()));
                    session.begin();
                    session.fail();
                }
            }
            self.run_script(script, request, cancel, say)
        });
        match &mut self.session {
            Some(session) if session.phase() != Phase::Idle && !request.keeps_transaction => {
                session.rollback();
                ran.and(Err(Error::Failed("BEGIN has no COMMIT, so the transaction was rolled back".into())))
            }
            Some(session) if session.phase() != Phase::Idle => ran.inspect_err(|_| session.fail()),
            _ => ran,
        }
    }

    fn run_script(&mut self, script: Script, request: &Request, cancel: &Cancel, say: &dyn Fn(Message)) -> Result<()> {
        let Some(session) = &mut self.session else { return Ok(()) };
        if script.subscribes() && self.subscribing == Subscribing::Refused {
            return Err(Error::Failed("SUBSCRIBE never ends, so it has no JSON answer; use /subscribe/VIEW".into()));
        }
        let arguments: Vec<ArrayRef> = request.params.iter().map(argument).collect();
        match session.answer(script, &arguments, &cancel.stop, &mut |outcome| say(outcome.into()))? {
            Reply::Done => Ok(()),
            Reply::RolledBack => Err(Error::Failed("the transaction had failed, so it was rolled back".into())),
            Reply::Subscribed(subscription) => follow(subscription, self.subscribing, cancel, say),
        }
    }

    pub fn standing(&self, engine: &Engine, request: &Request) -> Standing {
        // A request that failed before it found its topology has ended no transaction.
        let is_open = request.in_transaction;
        let mut standing = Standing { in_transaction: is_open, is_aborted: is_open, ..Standing::default() };
        let Some(session) = &self.session else { return standing };
        standing.txid = session.topology().txid();
        (standing.in_transaction, standing.is_aborted) = (self.in_transaction(), session.phase() == Phase::Failed);
        if request.wants_names {
            let own = || engine.topologies().iter().map(|topology| topology.name().into()).collect();
            standing.topologies = request.topologies.clone().unwrap_or_else(own);
            for definition in session.topology().definitions() {
                standing.names.extend(definition.columns.into_iter().map(|column| column.name));
                standing.names.push(definition.name);
            }
        }
        standing
    }
}

fn argument(value: &Value) -> ArrayRef {
    match value {
        Value::Null => Arc::new(NullArray::new(1)),
        Value::String(text) => Arc::new(StringViewArray::from_iter_values([text])),
        other => Arc::new(StringViewArray::from_iter_values([other.to_string()])),
    }
}

fn follow(mut subscription: Subscription, until: Subscribing, cancel: &Cancel, say: &dyn Fn(Message)) -> Result<()> {
    say(Message::Subscribed);
    let mut has_begun = false;
    while !cancel.waiting.is_cancelled() {
        match subscription.poll()? {
            Some(update) if std::mem::replace(&mut has_begun, true) => say(Message::MoreRows(update.rows)),
            Some(update) => say(Message::Rows(update.rows)),
            None if until == Subscribing::UntilCaughtUp => break,
            None => _ = futures::executor::block_on(cancel.waiting.run_until_cancelled(subscription.changed())),
        }
    }
    Ok(())
}

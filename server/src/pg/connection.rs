//! One client's session, and the loop over its messages.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use pgwire::messages::PgWireFrontendMessage as Request;
use pgwire::messages::response::ReadyForQuery;
use pgwire::messages::startup::{Authentication, ParameterStatus};
use tine_engine::{Session, Status, Stop, Topology};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::execute::Portal;
use super::extended::Statements;
use super::interrupts::Interrupts;
use super::problem::{Problem, Result};
use super::settings::Settings;
use super::transaction::Block;
use super::wire::Wire;
use crate::{Protocol, Service};

pub(super) struct Connection {
    pub service: Arc<Service>,
    pub wire: Wire,
    pub topology: Arc<Topology>,
    pub settings: Settings,
    pub interrupts: Interrupts,
    /// A statement on a blocking thread holds the lock.
    pub session: Arc<Mutex<Session>>,
    /// Ends the last statement that was given a thread.
    pub stop: Stop,
    pub block: Block,
    /// Whether the engine has been told of the transaction. It is told only when that makes a difference.
    pub has_begun: bool,
    pub statements: Statements,
    pub portals: HashMap<String, Portal>,
}

impl Connection {
    pub fn new(
        service: Arc<Service>,
        wire: Wire,
        topology: Arc<Topology>,
        settings: Settings,
        interrupts: Interrupts,
    ) -> Self {
        Self {
            session: Arc::new(Mutex::new(Session::new(topology.clone()))),
            service,
            wire,
            topology,
            settings,
            interrupts,
            stop: Stop::default(),
            block: Block::None,
            has_begun: false,
            statements: Statements::default(),
            portals: HashMap::new(),
        }
    }

    pub async fn run(mut self) {
        // A child has a lock of its own, so connections do not contend for the server's.
        let shutdown = self.service.shutdown.child_token();
        let ended = shutdown.run_until_cancelled(self.converse()).await;
        self.stop.cancel();
        drop((self.portals, self.session));
        self.wire.close(ended.map_or(Some(Problem::new("57P01", "the server is shutting down")), Result::err)).await;
    }

    async fn converse(&mut self) -> Result<()> {
        self.wire.send(Authentication::Ok)?;
        self.wire.send(self.interrupts.key_data())?;
        loop {
            for (name, value) in self.settings.news() {
                self.wire.send(ParameterStatus::new(name, value))?;
            }
            self.wire.send(ReadyForQuery::new(self.block.status()))?;
            self.wire.flush().await?;
            if !self.round().await? {
                return Ok(());
            }
        }
    }

    /// Serves a simple query, or the messages up to a Sync. False if the client said goodbye.
    async fn round(&mut self) -> Result<bool> {
        let (mut began, mut has_failed) = (None, false);
        loop {
            let request = self.wire.receive().await;
            // What was still on its way when a COPY failed.
            if let Ok(Request::CopyData(_) | Request::CopyDone(_) | Request::CopyFail(_)) = request {
                continue;
            }
            let began = *began.get_or_insert_with(|| {
                self.interrupts.forget_requests();
                Instant::now()
            });
            let is_end = self.wire.kind == b'S' || self.wire.kind == b'Q' && !has_failed;
            let mut served = match request {
                Err(problem) if problem.is_fatal() => return Err(problem),
                Ok(Request::Terminate(_)) => return Ok(false),
                Ok(Request::Flush(_)) => self.wire.flush().await,
                _ if has_failed => Ok(()),
                Ok(request) => self.serve(request).await,
                Err(problem) => Err(problem),
            };
            if is_end && served.is_ok() {
                served = self.end_implicit_transaction().await;
            }
            match served {
                Err(problem) if problem.is_fatal() => return Err(problem),
                Err(problem) => {
                    has_failed = true;
                    self.abort().await;
                    self.wire.send(problem.into_response())?;
                    if !is_end {
                        self.wire.flush().await?;
                    }
                }
                Ok(()) if self.wire.is_full() => self.wire.flush().await?,
                Ok(()) => {}
            }
            if is_end {
                self.service.counters.record(Protocol::Postgres, began, !has_failed);
                return Ok(true);
            }
        }
    }

    async fn serve(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Query(_) | Request::Execute(_) if self.topology.status() == Status::Killed => {
                Err(Problem::new("57P04", format!("topology \"{}\" has been killed", self.topology.name())).fatal())
            }
            Request::Query(query) => self.query(&query.query).await,
            Request::Parse(parse) => self.parse(parse).await,
            Request::Bind(bind) => self.bind(bind).await,
            Request::Describe(describe) => self.describe(describe),
            Request::Execute(execute) => self.execute_portal(execute).await,
            Request::Close(close) => self.close(close),
            Request::Sync(_) => Ok(()),
            _ => Err(Problem::violation("this message has no place after the start-up").fatal()),
        }
    }

    /// Waits for `work`, unless the statement is cancelled or times out, or the client goes away.
    pub async fn attend<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            problem = self.interrupts.next() => Err(problem),
            done = work => Ok(done),
            problem = self.wire.lost() => Err(problem),
        }
    }

    /// The engine's session. A query whose portal is suspended must first give up the rest of its rows.
    pub async fn session(&mut self) -> Result<OwnedMutexGuard<Session>> {
        if let Ok(session) = self.session.clone().try_lock_owned() {
            return Ok(session);
        }
        let mut portals = std::mem::take(&mut self.portals);
        for cursor in portals.values_mut().filter_map(|portal| portal.cursor.as_mut()) {
            self.attend(cursor.hold_rest()).await??;
        }
        self.portals = portals;
        self.stop_abandoned_query();
        self.attend(self.session.clone().lock_owned()).await
    }

    /// Within the engine's transaction it must run to its end instead, as stopping it would fail that.
    pub fn stop_abandoned_query(&self) {
        if !self.has_begun {
            self.stop.cancel();
        }
    }
}

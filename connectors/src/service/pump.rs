//! The spout of an [`Inlet`]. A thread keeps a connection and reads a little ahead.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tine_runtime::{Backlog, Cut, Failure, Health, Next, Output, Split, Spout, Waker};
use tine_state::Txid;

use super::{Fault, Inlet, Intake, Polled, Reach, Retry, Secrets, Start};

/// When this many polls or bytes are waiting, the thread waits too.
const AHEAD_MAX: usize = 16;
const AHEAD_BYTES_MAX: u64 = 64 << 20;
const GLANCE: Duration = Duration::from_millis(100);
/// How long a stop waits for the thread to send its last acknowledgements.
const FAREWELL: Duration = Duration::from_secs(2);

/// A connection's number, and one of its receipts.
type Receipt = (u64, u64);

pub(crate) struct Pump {
    shared: Arc<Shared>,
    /// Started at the first call for a split, so that a spout that never runs consumes nothing.
    unstarted: Option<Reader>,
    is_finite: bool,
    cut: Cut,
    /// What is left of the batch that the open txid has taken, if it has taken one.
    batch: Option<std::vec::IntoIter<Box<dyn Split>>>,
    uncut: Option<Receipt>,
    unacked: VecDeque<(Txid, Receipt)>,
    read_bytes: u64,
    has_ended: bool,
    /// Which request to look again it has caught up with.
    caught_up: Option<u64>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Each with its connection's number, and the requests to look again that came before it.
    ahead: VecDeque<(Polled, u64, u64)>,
    looks: u64,
    committed: Option<Receipt>,
    health: Health,
    failure: Option<Fault>,
    is_closing: bool,
    is_over: bool,
}

struct Reader {
    inlet: Arc<dyn Inlet>,
    start: Start,
    secrets: Secrets,
    retry: Retry,
}

impl Pump {
    pub fn new(inlet: Arc<dyn Inlet>, start: Start, secrets: Secrets, retry: Retry) -> Self {
        let is_finite = inlet.is_finite() || start.until.is_some();
        // Until the partitions are known, any of them might be behind.
        let cut = Cut { holding: vec![u64::MAX], ..Cut::default() };
        let (shared, uncut, unacked, read_bytes, has_ended, caught_up) = Default::default();
        let unstarted = Some(Reader { inlet, start, secrets, retry });
        Self { shared, unstarted, is_finite, cut, batch: None, uncut, unacked, read_bytes, has_ended, caught_up }
    }
}

impl Reader {
    fn run(mut self, shared: &Shared, waker: &Waker) {
        for connection in 0.. {
            let converse = || {
                self.inlet.connect(&self.start).and_then(|mut it| self.converse(&mut *it, connection, shared, waker))
            };
            match Fault::catching(converse).map_err(|it| self.secrets.hide(it)) {
                Ok(()) => break,
                // A replay holds up its topology, so it does not wait.
                Err(Fault::Outage(cause)) if self.start.until.is_none() => {
                    if !self.wait_out(cause, shared) {
                        break;
                    }
                }
                Err(fault) => {
                    shared.state.lock().failure = Some(fault);
                    break;
                }
            }
        }
        shared.state.lock().is_over = true;
        shared.changed.notify_all();
        waker();
    }

    /// Waits before another attempt, and says whether to make one.
    fn wait_out(&mut self, cause: String, shared: &Shared) -> bool {
        let delay = self.retry.failed(&cause);
        let mut state = shared.state.lock();
        state.health.trouble = Some(cause);
        shared.changed.wait_while_for(&mut state, |state| !state.is_closing, delay).timed_out()
    }

    fn converse(
        &mut self,
        intake: &mut dyn Intake,
        connection: u64,
        shared: &Shared,
        waker: &Waker,
    ) -> Result<(), Fault> {
        let (mut has_ended, mut told) = (false, None::<(Reach, Vec<u64>, u64)>);
        loop {
            let mut state = shared.state.lock();
            let must_wait = |state: &State| {
                let bytes: u64 = state.ahead.iter().map(|(polled, ..)| polled.bytes).sum();
                has_ended || state.ahead.len() >= AHEAD_MAX || bytes >= AHEAD_BYTES_MAX
            };
            if must_wait(&state) && state.committed.is_none() && !state.is_closing {
                shared.changed.wait_for(&mut state, GLANCE);
            }
            let (committed, is_closing, must_wait, looks) =
                (state.committed.take(), state.is_closing, must_wait(&state), state.looks);
            drop(state);
            committed.filter(|(own, _)| *own == connection).map_or(Ok(()), |(_, receipt)| intake.committed(receipt))?;
            if is_closing {
                return Ok(());
            } else if must_wait {
                continue;
            }
            if told.as_ref().is_some_and(|(.., seen)| *seen != looks) {
                intake.look_again();
            }
            let polled = match intake.poll() {
                Err(Fault::Outage(cause)) if intake.outlives_outages() => {
                    self.wait_out(cause, shared);
                    continue;
                }
                polled => polled?,
            };
            self.retry.succeeded();
            for (key, value) in polled.positions.clone() {
                match value {
                    Some(value) => self.start.positions.insert(key, value),
                    None => self.start.positions.remove(&key),
                };
            }
            has_ended = polled.reach == Reach::Ended;
            let mut state = shared.state.lock();
            state.health = Health { lag_records: polled.lag_records, trouble: None };
            let news = Some((polled.reach, polled.holding.clone(), looks));
            if std::mem::replace(&mut told, news.clone()) != news || has_content(&polled) {
                state.ahead.push_back((polled, connection, looks));
                drop(state);
                waker();
            }
        }
    }
}

fn has_content(polled: &Polled) -> bool {
    polled.split.is_some() || polled.batch.is_some() || !polled.positions.is_empty() || polled.receipt.is_some()
}

/// Opens a txid for positions alone.
struct NoRows;

impl Split for NoRows {
    fn read(self: Box<Self>, _: &mut dyn Output) -> Result<(), Failure> {
        Ok(())
    }
}

impl Spout for Pump {
    fn next_split(&mut self, waker: &Waker) -> Result<Next, Failure> {
        if let Some(reader) = self.unstarted.take() {
            let (shared, waker) = (self.shared.clone(), waker.clone());
            std::thread::Builder::new().name("tine-source".into()).spawn(move || reader.run(&shared, &waker))?;
        }
        if let Some(rest) = &mut self.batch {
            return Ok(rest.next().map_or(Next::Pending, Next::Split));
        }
        let mut state = self.shared.state.lock();
        while let Some((polled, connection, looks)) = state.ahead.pop_front() {
            self.shared.changed.notify_all();
            // A partition that no longer holds the watermark back lets windows close.
            let needs_txid = has_content(&polled) || self.cut.holding.iter().any(|held| !polled.holding.contains(held));
            self.cut.positions.extend(polled.positions);
            self.cut.holding = polled.holding;
            self.uncut = polled.receipt.map(|receipt| (connection, receipt)).or(self.uncut);
            self.read_bytes += polled.bytes;
            self.has_ended = polled.reach == Reach::Ended;
            self.caught_up = (polled.reach == Reach::CaughtUp).then_some(looks).or(self.caught_up);
            if needs_txid {
                self.batch = polled.batch.map(Vec::into_iter);
                let first = polled.split.or_else(|| self.batch.as_mut()?.next());
                return Ok(Next::Split(first.unwrap_or_else(|| Box::new(NoRows))));
            }
        }
        match &state.failure {
            _ if self.has_ended => Ok(Next::Ended),
            Some(fault) => Err(fault.clone().into()),
            None if self.caught_up == Some(state.looks) => Ok(Next::Dry(None)),
            None => Ok(Next::Pending),
        }
    }

    fn owed_split(&mut self) -> Option<Box<dyn Split>> {
        self.batch.as_mut()?.next()
    }

    fn look_again(&mut self) {
        self.shared.state.lock().looks += 1;
    }

    fn cut(&mut self, txid: Txid) -> Result<Cut, Failure> {
        self.batch = None;
        self.unacked.extend(self.uncut.take().map(|receipt| (txid, receipt)));
        Ok(Cut { positions: std::mem::take(&mut self.cut.positions), holding: self.cut.holding.clone() })
    }

    fn ack(&mut self, txid: Txid) {
        while let Some((_, receipt)) = self.unacked.pop_front_if(|(own, _)| *own <= txid) {
            self.shared.state.lock().committed = Some(receipt);
            self.shared.changed.notify_all();
        }
    }

    fn is_finite(&self) -> bool {
        self.is_finite
    }

    fn backlog(&self) -> Backlog {
        Backlog { read_bytes: self.read_bytes, total_bytes: self.has_ended.then_some(self.read_bytes) }
    }

    fn health(&self) -> Health {
        self.shared.state.lock().health.clone()
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.is_closing = true;
        self.shared.changed.notify_all();
        if self.unstarted.is_none() {
            self.shared.changed.wait_while_for(
                &mut state,
                |state| !state.is_over && state.health.trouble.is_none(),
                FAREWELL,
            );
        }
    }
}

//! What the server keeps between a client's requests: its open transaction, and the way to cancel its statement.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::Mutex;

use super::{Cancel, Conversation, Subscribing};
use crate::http::Failure;

const SESSIONS_MAX: usize = 512;
const ID_BYTES_MAX: usize = 64;
/// A transaction that is left alone this long is rolled back, and frees the snapshot that it holds.
const IDLE_MAX: Duration = Duration::from_secs(600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

enum Session {
    Busy(Cancel),
    InTransaction(Box<Conversation>, Instant),
}

/// By an id that the client chooses. A client that is between transactions has no entry.
#[derive(Default)]
pub(super) struct Sessions {
    sessions: Mutex<HashMap<String, Session>>,
    sweeping: OnceLock<()>,
}

/// One request's use of a session. Dropping it hands the session back.
pub(super) struct Turn {
    pub conversation: Conversation,
    home: Option<(Arc<Sessions>, String)>,
}

impl Sessions {
    pub fn take(self: &Arc<Self>, id: Option<String>, cancel: &Cancel) -> Result<Turn, Failure> {
        let mut conversation = Conversation::new(Subscribing::Refused);
        let Some(id) = id else { return Ok(Turn { conversation, home: None }) };
        self.sweeping.get_or_init(|| drop(tokio::spawn(self.clone().end_idle())));
        let mut sessions = self.sessions.lock();
        match sessions.get(&id) {
            _ if id.len() > ID_BYTES_MAX => {
                return Err(Failure::bad_request(format!("a session's id has at most {ID_BYTES_MAX} bytes")));
            }
            Some(Session::Busy(_)) => {
                return Err(Failure::new(StatusCode::CONFLICT, "this session's last statement is still running"));
            }
            None if sessions.len() >= SESSIONS_MAX => {
                return Err(Failure::busy(format!("{SESSIONS_MAX} sessions are open")));
            }
            _ => {}
        }
        if let Some(Session::InTransaction(open, _)) = sessions.insert(id.clone(), Session::Busy(cancel.clone())) {
            conversation = *open;
        }
        Ok(Turn { conversation, home: Some((self.clone(), id)) })
    }

    pub fn ids(&self) -> Vec<String> {
        self.sessions.lock().keys().cloned().collect()
    }

    pub fn cancel(&self, id: &str) {
        if let Some(Session::Busy(cancel)) = self.sessions.lock().get(id) {
            cancel.cancel();
        }
    }

    async fn end_idle(self: Arc<Self>) {
        let is_idle =
            |session: &Session| matches!(session, Session::InTransaction(_, since) if since.elapsed() > IDLE_MAX);
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.sessions.lock().retain(|_, session| !is_idle(session));
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Some((sessions, id)) = self.home.take() else { return };
        let conversation = std::mem::replace(&mut self.conversation, Conversation::new(Subscribing::Refused));
        match conversation.in_transaction() && !std::thread::panicking() {
            true => sessions.sessions.lock().insert(id, Session::InTransaction(Box::new(conversation), Instant::now())),
            false => sessions.sessions.lock().remove(&id),
        };
    }
}

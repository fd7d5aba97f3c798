//! `POST /sql`, which answers in JSON or in frames, and `DELETE /sql`, which cancels a session's statement.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tine_engine::Arguments;

use super::json::JsonAnswer;
use super::outlet::{self, Outlet};
use super::sessions::{Sessions, Turn};
use super::{Cancel, Message, Request, Standing, Subscribing, remarks};
use crate::http::{Admitted, Failure};
use crate::{Limits, Service};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Choices {
    topology: Option<String>,
    pub limit: Option<usize>,
    timeout_ms: Option<u64>,
    pub session: Option<String>,
}

impl Choices {
    pub fn request(&self, body: &[u8]) -> Result<Request, Failure> {
        let mut request = read_request(body)?;
        request.topology = request.topology.or(self.topology.clone()).filter(|name| !name.is_empty());
        request.keeps_transaction &= self.session.is_some();
        Ok(request)
    }

    pub fn timeout_ms(&self, limits: &Limits) -> u64 {
        self.timeout_ms.unwrap_or(u64::MAX).min(limits.query_timeout_ms.0)
    }

    pub fn named_session(self) -> Result<String, Failure> {
        self.session.ok_or_else(|| Failure::bad_request("name the session, as ?session=ID"))
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<Bytes, Failure> {
    serde_json::to_vec(value).map(Into::into).map_err(|_| Failure::bug())
}

pub(crate) fn read_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(|error| Failure::bad_request(format!("in the JSON body: {error}")))
}

/// The body is JSON if it starts with a brace, as no statement does.
pub(crate) fn read_request(body: &[u8]) -> Result<Request, Failure> {
    let text = str::from_utf8(body).map_err(|_| Failure::bad_request("the body is not UTF-8 text"))?;
    match text.trim_start_matches('\u{feff}') {
        json if json.trim_start().starts_with('{') => read_json(json.as_bytes()),
        sql => Ok(Request { sql: sql.into(), ..Request::default() }),
    }
}

pub(crate) fn wants_frames(headers: &HeaderMap) -> bool {
    headers.get(header::ACCEPT).is_some_and(|accept| accept == Message::MEDIA_TYPE)
}

pub(super) async fn run(
    State(service): State<Arc<Service>>,
    Extension(sessions): Extension<Arc<Sessions>>,
    Extension(admitted): Extension<Admitted>,
    choices: Result<Query<Choices>, QueryRejection>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Failure> {
    let Query(choices) = choices?;
    let (request, timeout_ms) = (choices.request(&body)?, choices.timeout_ms(&service.settings.limits));
    let Choices { limit, session, .. } = choices;
    let cancel = Cancel::within(&service.shutdown, Duration::from_millis(timeout_ms));
    let mut job = Job { turn: sessions.take(session, &cancel)?, service, request, cancel: cancel.clone() };
    match wants_frames(&headers) {
        true => {
            job.turn.conversation.subscribing = Subscribing::UntilCancelled;
            outlet::answer(Message::MEDIA_TYPE, admitted, cancel, |out| job.answer_in_frames(out)).await
        }
        false => outlet::answer("application/json", admitted, cancel, move |out| job.answer_in_json(limit, out)).await,
    }
}

pub(super) async fn cancel(
    Extension(sessions): Extension<Arc<Sessions>>,
    choices: Result<Query<Choices>, QueryRejection>,
) -> Result<StatusCode, Failure> {
    sessions.cancel(&choices?.0.named_session()?);
    Ok(StatusCode::NO_CONTENT)
}

/// `POST /drpc/F` in frames, which have the columns that Storm's result lacks. The body lists the arguments.
pub(crate) async fn call(
    service: &Service,
    function: String,
    topology: Option<&str>,
    body: &[u8],
) -> Result<Response, Failure> {
    let (arguments, topology): (Vec<String>, _) =
        (read_json(body)?, service.topology_of_function(&function, topology)?);
    let cancel = Cancel::within(&service.shutdown, service.settings.limits.call_timeout_ms.duration());
    let stop = cancel.stop.clone();
    let write = move |out: Outlet| {
        let rows = Message::Rows(topology.call_until(&function, Arguments::Each(&arguments), &stop)?);
        let end = Message::End { error: None, standing: Standing::default() };
        [rows, end].iter().try_for_each(|message| (&out).write_all(&message.encode()?)).map_err(unsent)
    };
    outlet::answer(Message::MEDIA_TYPE, service.admit()?, cancel, write).await
}

fn unsent(error: io::Error) -> Failure {
    Failure::new(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot send the answer: {error}"))
}

struct Job {
    service: Arc<Service>,
    turn: Turn,
    request: Request,
    cancel: Cancel,
}

impl Job {
    /// The session is free again by the time that this returns, and so before its client can ask for more.
    fn run(mut self, write: impl Fn(Message) -> io::Result<()> + 'static) -> (Result<(), Failure>, Standing) {
        let (cancel, unwritten) = (self.cancel.clone(), Rc::new(RefCell::new(None)));
        let noted = unwritten.clone();
        let say: Rc<dyn Fn(Message)> = Rc::new(move |message| {
            if noted.borrow().is_none() {
                noted.replace(write(message).inspect_err(|_| cancel.cancel()).err());
            }
        });
        let (service, conversation) = (&self.service, &mut self.turn.conversation);
        // Nimbus has made the choice.
        let named = self.request.topology.as_deref().filter(|_| !service.is_behind_nimbus());
        let find = |script: &_| service.topology(service.engine.topology_for(script, named)?.name());
        let ran = remarks::hearing(say.clone(), || conversation.run(find, &self.request, &self.cancel, &*say));
        let ran = match unwritten.take() {
            Some(error) => Err(unsent(error)),
            None if self.cancel.is_cancelled() && service.shutdown.is_cancelled() => Err(Failure::shutting_down()),
            None => ran.map_err(|error| Failure { message: error.to_string(), ..error.into() }),
        };
        (ran, conversation.standing(&service.engine, &self.request))
    }

    fn answer_in_frames(self, out: Outlet) -> Result<(), Failure> {
        let write = move |message: Message| (&out).write_all(&message.encode()?).and_then(|()| (&out).flush());
        let (ran, standing) = self.run(write.clone());
        write(Message::End { error: ran.err().map(|failure| failure.message), standing }).map_err(unsent)
    }

    fn answer_in_json(self, limit: Option<usize>, out: Outlet) -> Result<(), Failure> {
        let answer = Rc::new(RefCell::new(JsonAnswer::new(limit)));
        let (writing, outlet) = (answer.clone(), out.clone());
        let (ran, standing) = self.run(move |message| writing.borrow_mut().write(message, &mut &outlet));
        let finish = |members| answer.borrow_mut().finish(members, &mut &out);
        match ran {
            Ok(()) => finish(json!({ "txid": standing.txid })).map_err(unsent),
            Err(failure) if out.has_begun() => {
                finish(failure.body()).and_then(|()| (&out).flush()).map_err(unsent).and(Err(failure))
            }
            Err(failure) => Err(failure),
        }
    }
}

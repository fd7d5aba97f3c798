//! Finding the topology that a request means, by the rules of one machine.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::{Method, StatusCode};
use axum::response::Response;
use futures::future::join_all;
use serde::Deserialize;
use tine_engine::{Candidate, Engine, Error, Kind, Script, owner_of};

use super::Gateway;
use super::link::{Link, Passed, encoded, whole};
use super::map::{Entry, Map, SURVEY_PATIENCE};
use super::pass::Hold;
use crate::control::{self, Choices, FITS, Outline, Request};
use crate::http::{Failure, blocking};

/// To see whether a script fits may take a look at its input.
const FIT_PATIENCE: Duration = Duration::from_secs(30);

/// A topology, with the question to ask its coordinator if its names do not settle the matter.
struct Known<'a> {
    entry: &'a Entry,
    question: Option<&'a (Passed, String)>,
}

impl Known<'_> {
    fn outline<T: Default>(&self, read: impl FnOnce(&Outline) -> T) -> T {
        self.entry.outline.read().as_ref().map(read).unwrap_or_default()
    }

    fn is_named_in(&self, text: &str) -> bool {
        let words = || text.split(|c: char| !c.is_alphanumeric() && c != '_');
        self.outline(|outline| outline.relations.iter().any(|name| words().any(|word| word.eq_ignore_ascii_case(name))))
    }
}

impl Candidate for Known<'_> {
    fn name(&self) -> &str {
        &self.entry.spec.name
    }

    fn is_killed(&self) -> bool {
        self.entry.spec.is_killed
    }

    fn is_empty(&self) -> bool {
        match &*self.entry.outline.read() {
            Some(outline) => outline.components.is_empty(),
            None => self.name() == Engine::INTERACTIVE,
        }
    }

    fn has(&self, kind: Kind, name: &str) -> bool {
        self.outline(|outline| outline.names(kind).contains(name))
    }

    fn names(&self, kind: Kind) -> Vec<String> {
        self.outline(|outline| outline.names(kind).iter().cloned().collect())
    }

    /// It blocks. One that cannot be asked is taken to fit if the text has one of its names.
    fn fits(&self, _: &Script) -> Result<(), Error> {
        let Some((question, text)) = self.question else { return Ok(()) };
        let ask = |link: &Arc<Link>| tokio::runtime::Handle::current().block_on(link.ask(question, FIT_PATIENCE));
        match self.entry.responsive().and_then(ask) {
            Some(answer) => answer.map(drop).map_err(|failure| Error::Failed(failure.message)),
            None if self.is_named_in(text) => Ok(()),
            None => Err(Error::Failed(format!("unknown table, unless topology \"{}\" has it", self.name()))),
        }
    }
}

impl Map {
    fn candidates<'a>(&'a self, question: Option<&'a (Passed, String)>) -> Vec<Known<'a>> {
        self.topologies.values().map(|entry| Known { entry, question }).collect()
    }

    fn owner_of(&self, kind: Kind, name: &str) -> Result<String, Error> {
        owner_of(kind, name, self.candidates(None).iter()).map(|owner| owner.name().into())
    }

    /// It blocks. The topology for a request to `/sql`, and whether that only has to be waited for before choosing.
    fn home_of(&self, request: &Request, body: Bytes) -> Result<(String, bool), Error> {
        let (script, question) = (request.script()?, (Passed::post(FITS, body), request.sql.clone()));
        // It has the first claim on a definition.
        if script.defines() && self.topologies.get(Engine::INTERACTIVE).is_some_and(|it| it.responsive().is_none()) {
            return Ok((Engine::INTERACTIVE.into(), true));
        }
        let mut candidates = self.candidates(Some(&question));
        candidates.retain(|known| !known.is_killed() || known.is_named_in(&request.sql));
        match (script.home(&candidates), self.stranger()) {
            (Err(error), Some(stranger)) if error.to_string().contains("unknown table") => Ok((stranger.into(), true)),
            (home, _) => Ok((home?.into(), false)),
        }
    }

    /// One that has not answered since this Nimbus started, and so may have any name.
    fn stranger(&self) -> Option<&str> {
        let mut living = self.topologies.values().filter(|entry| !entry.spec.is_killed);
        living.find(|entry| entry.outline.read().is_none()).map(|entry| &*entry.spec.name)
    }
}

impl Gateway {
    /// The names that were last heard of are tried first, and are asked for again only if they lead nowhere.
    async fn pass_to_owner(
        &self,
        mut hold: Hold<'_>,
        (kind, name): (Kind, &str),
        named: Option<&str>,
        passed: &Passed,
    ) -> Result<Response, Failure> {
        if let Some(named) = named {
            return hold.pass(named, passed).await;
        }
        if let Ok(owner) = self.map().owner_of(kind, name) {
            match hold.pass(&owner, passed).await {
                Ok(response) if response.status() == StatusCode::NOT_FOUND => {}
                Err(failure) if failure.status == StatusCode::NOT_FOUND => {}
                answer => return answer,
            }
        }
        loop {
            let map = self.surveyed().await;
            match (map.owner_of(kind, name), map.stranger()) {
                (Err(Error::NotFound(_)), Some(stranger)) => hold.pause(stranger, None).await?,
                (owner, _) => return hold.pass(&owner?, passed).await,
            }
        }
    }

    pub async fn call(&self, function: &str, named: Option<&str>, mut passed: Passed) -> Result<Response, Failure> {
        (passed.is_repeatable, passed.patience) = (true, Some(self.front.settings.limits.call_timeout_ms.duration()));
        self.pass_to_owner(Hold::unadmitted(self), (Kind::Drpc, function), named, &passed).await
    }

    /// Gives Storm's result.
    pub async fn call_with_text(&self, function: &str, text: &str) -> Result<String, Failure> {
        let passed = Passed::new(Method::POST, &["drpc", function], text.to_owned().into());
        Ok(String::from_utf8_lossy(&whole(self.call(function, None, passed).await?).await?).into())
    }

    /// The topology in which the session has a transaction open, or else the one named, or else the one that fits.
    async fn home(&self, request: &Arc<Request>, session: Option<&String>, passed: &Passed) -> Result<String, Failure> {
        let (mut hold, session) = (Hold::new(self), session.filter(|_| request.keeps_transaction));
        loop {
            let is_plain = session.is_none() && (request.topology.is_some() || self.map().topologies.len() < 2);
            let map = if is_plain { self.map() } else { self.surveyed().await };
            let holds = |known: &Known| session.is_some_and(|id| known.outline(|it| it.sessions.contains(id)));
            let holder = map.candidates(None).into_iter().find(holds).map(|known| known.name().to_owned());
            if let Some(name) = holder.or(request.topology.clone()) {
                return Ok(name);
            }
            let (request, body) = (request.clone(), passed.body.clone());
            match blocking(move || Ok(map.home_of(&request, body)?)).await? {
                (awaited, true) => hold.pause(&awaited, None).await?,
                (home, false) => return Ok(home),
            }
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Named {
    topology: Option<String>,
}

pub(super) async fn to_relation(
    State(gateway): State<Arc<Gateway>>,
    Path(relation): Path<String>,
    Query(Named { topology }): Query<Named>,
    passed: Passed,
) -> Result<Response, Failure> {
    gateway.pass_to_owner(Hold::new(&gateway), (Kind::Table, &relation), topology.as_deref(), &passed).await
}

pub(super) async fn sql(
    State(gateway): State<Arc<Gateway>>,
    choices: Result<Query<Choices>, QueryRejection>,
    mut passed: Passed,
) -> Result<Response, Failure> {
    let Query(choices) = choices?;
    let mut request = Arc::new(choices.request(&passed.body)?);
    let name = gateway.home(&request, choices.session.as_ref(), &passed).await?;
    passed.is_repeatable = !request.keeps_transaction && is_one_select(&request.sql);
    if request.wants_names {
        Arc::make_mut(&mut request).topologies = Some(gateway.map().topologies.keys().cloned().collect());
        passed.body = control::to_json(&request)?;
    }
    let mut uri = format!("/sql?timeout_ms={}", choices.timeout_ms(&gateway.front.settings.limits));
    uri.extend(choices.limit.map(|limit| format!("&limit={limit}")));
    uri.extend(choices.session.map(|session| format!("&session={}", encoded(&session))));
    passed.uri = uri.parse().map_err(|_| Failure::bad_request("the session's id is too long"))?;
    gateway.pass(&name, &passed).await
}

fn is_one_select(sql: &str) -> bool {
    let sql = sql.trim().trim_end_matches(';');
    sql.get(.."select ".len()).is_some_and(|verb| verb.trim_end().eq_ignore_ascii_case("select")) && !sql.contains(';')
}

/// Only the coordinator that runs the statement knows the session, so all are told.
pub(super) async fn cancel(
    State(gateway): State<Arc<Gateway>>,
    choices: Result<Query<Choices>, QueryRejection>,
    passed: Passed,
) -> Result<StatusCode, Failure> {
    choices?.0.named_session()?;
    join_all(gateway.map().links().map(|link| link.ask(&passed, SURVEY_PATIENCE)).collect::<Vec<_>>()).await;
    Ok(StatusCode::NO_CONTENT)
}

//! The commands for a topology. Each changes its spec, and leaves the rest to the scheduler and its coordinator.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use tine_cluster::{Spec, random_id};
use tine_engine::{Engine, Status};

use super::Gateway;
use super::link::{Passed, whole};
use super::map::Entry;
use super::pass::Hold;
use crate::Level;
use crate::control::{self, Kill, RebalanceOptions, success};
use crate::http::{Failure, blocking};
use crate::service::check_status;

/// New workers may have a program and much state to fetch.
const START_PATIENCE: Duration = Duration::from_secs(120);
/// A worker that has died so often since it was placed is not waited for.
const DEATHS_MAX: u32 = 3;
/// How long a topology that is being killed may take to commit.
const COMMIT_PATIENCE: Duration = Duration::from_secs(15);

pub(super) type Answer = Result<Response, Failure>;

pub(super) fn action(name: &str, path: &[&str], body: Bytes) -> Passed {
    Passed::new(Method::POST, &[&["api", "v1", "topology", name], path].concat(), body)
}

/// A topology whose turn it is to be commanded.
pub(super) struct Command {
    pub gateway: Arc<Gateway>,
    pub name: String,
}

impl Command {
    /// It goes on if its client leaves, so that nothing stays half done.
    pub async fn run<F: Future<Output = Answer> + Send>(
        gateway: Arc<Gateway>,
        name: String,
        work: impl FnOnce(Self) -> F + Send + 'static,
    ) -> Answer {
        Engine::check_name(&name)?;
        let turn = {
            let mut turns = gateway.turns.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(&name).and_then(std::sync::Weak::upgrade).unwrap_or_default();
            turns.insert(name.clone(), Arc::downgrade(&turn));
            turn
        };
        let working = tokio::spawn(async move {
            let _turn = turn.lock().await;
            work(Self { gateway, name }).await
        });
        working.await.map_err(|_| Failure::bug())?
    }

    /// As ZooKeeper has it now.
    pub async fn spec(&self) -> Result<Option<Spec>, Failure> {
        let (zookeeper, key) = (self.gateway.cluster.zookeeper.clone(), Spec::key(&self.name));
        blocking(move || Ok(zookeeper.read::<Spec>(&key)?.map(|(spec, _)| spec))).await
    }

    async fn existing(&self) -> Result<Spec, Failure> {
        self.gateway.map().existing(&self.name)?;
        self.spec().await?.ok_or_else(|| changed(&self.name))
    }

    /// Puts one spec in another's place, unless a command at another Nimbus has come between.
    async fn replace(&self, before: Option<&Spec>, after: Option<&Spec>) -> Result<(), Failure> {
        let (zookeeper, name) = (self.gateway.cluster.zookeeper.clone(), self.name.clone());
        let (key, expected, wanted) = (Spec::key(&name), before.cloned(), after.cloned());
        blocking(move || {
            let is_made = match (zookeeper.read::<Spec>(&key)?, wanted) {
                (found, wanted) if found.as_ref().map(|(spec, _)| spec) == wanted.as_ref() => true,
                (found, _) if found.as_ref().map(|(spec, _)| spec) != expected.as_ref() => false,
                (None, Some(spec)) => zookeeper.create(&key, &spec)?,
                (Some((_, version)), Some(spec)) => zookeeper.swap(&key, &spec, version)?.is_some(),
                (Some((_, version)), None) => zookeeper.remove_unchanged::<Spec>(&key, version)?,
                (None, None) => true,
            };
            is_made.then_some(()).ok_or_else(|| changed(&name))
        })
        .await?;
        self.gateway.await_echo(|map| map.topologies.get(&self.name).map(|entry| &*entry.spec) == after).await;
        Ok(())
    }

    /// Waits until the workers are those that the spec asks for, and the coordinator answers.
    async fn await_workers(&self) -> Result<(), Failure> {
        let (mut hold, name) = (Hold::unadmitted(&self.gateway).lasting(START_PATIENCE), &self.name);
        loop {
            let entry = self.gateway.map().living(name)?.clone();
            if entry.is_assigned && entry.seats.iter().all(|seat| seat.worker.is_some()) && entry.survey().await {
                return Ok(());
            }
            if let Some(failing) = entry.failing(DEATHS_MAX).filter(|_| entry.is_assigned) {
                return Err(Failure::unavailable(format!("topology \"{name}\" does not start: {failing}")));
            }
            hold.pause(name, None).await?
        }
    }

    /// Has the topology run as `after` says, and gives its coordinator the `order`. If either is refused, the spec is
    /// put back as it was.
    pub async fn launch(&self, before: Option<&Spec>, after: Spec, order: Option<Passed>) -> Result<Bytes, Failure> {
        let after = &Spec { stamp: random_id(), ..after };
        self.replace(before, Some(after)).await?;
        let outcome = match (self.await_workers().await, order) {
            // With no answer, or only the start of a good one, it may have been carried out, so the spec stays.
            (Ok(()), Some(order)) => match self.gateway.pass(&self.name, &order).await? {
                accepted if accepted.status().is_success() => Ok(whole(accepted).await?),
                refused => whole(refused).await,
            },
            (started, _) => started.map(|()| Bytes::new()),
        };
        let map = self.gateway.surveyed().await;
        // To take back a first spec is to purge, and other clients may have defined something meanwhile.
        let is_in_use = before.is_none() && map.existing(&self.name).is_ok_and(Entry::has_components);
        if outcome.is_err() && !is_in_use {
            // It fails if another Nimbus has stamped the spec since, whose order may yet be accepted.
            _ = self.replace(Some(after), before).await;
        }
        outcome
    }

    pub fn log(&self, text: &str) {
        self.gateway.front.logs.write(Some(&self.name), Level::Info, text)
    }
}

fn changed(name: &str) -> Failure {
    Failure::new(StatusCode::CONFLICT, format!("topology \"{name}\" was changed meanwhile; try again"))
}

pub(super) async fn submit(State(gateway): State<Arc<Gateway>>, Path(id): Path<String>, body: Bytes) -> Answer {
    let name = id.clone();
    let (request, _) = blocking(move || control::read_submission(control::read_request(&body)?, &name)).await?;
    Command::run(gateway, id, async |command| {
        let before = command.spec().await?;
        let spec = before.clone().unwrap_or_else(|| Spec::new(&command.name));
        command.submit(before.as_ref(), spec, request).await
    })
    .await
}

impl Command {
    /// Its number of workers is that of processes, so the coordinator is not told of it.
    pub async fn submit(&self, before: Option<&Spec>, spec: Spec, mut request: control::Request) -> Answer {
        let after = Spec { workers: request.workers.take().unwrap_or(spec.workers), is_killed: false, ..spec };
        let order = action(&self.name, &["submit"], control::to_json(&request)?);
        let answer = self.launch(before, after, Some(order)).await?;
        Ok(crate::http::json_response(String::from_utf8_lossy(&answer).into()))
    }
}

pub(super) async fn activate(State(gateway): State<Arc<Gateway>>, Path(id): Path<String>, passed: Passed) -> Answer {
    Command::run(gateway, id, async |command| {
        let before = command.existing().await?;
        command.launch(Some(&before), Spec { is_killed: false, ..before.clone() }, Some(passed)).await?;
        Ok(Json(success("activate", &command.name)).into_response())
    })
    .await
}

pub(super) async fn deactivate(State(gateway): State<Arc<Gateway>>, Path(id): Path<String>, passed: Passed) -> Answer {
    gateway.pass(&id, &passed).await
}

pub(super) async fn kill(
    State(gateway): State<Arc<Gateway>>,
    path: Result<Path<(String, u32)>, PathRejection>,
    kill: Result<Query<Kill>, QueryRejection>,
    passed: Passed,
) -> Answer {
    let (Path((id, _wait_secs)), Query(Kill { purge })) = (path?, kill?);
    Engine::check_name(&id)?;
    // It takes no turn, since it is the way out for a topology that another command is waiting for.
    let command = Command { gateway, name: id };
    let (before, name) = (command.existing().await?, &command.name);
    if purge {
        command.replace(Some(&before), (name == Engine::INTERACTIVE).then(|| Spec::new(name)).as_ref()).await?;
        command.gateway.front.logs.write(None, Level::Info, &format!("purged topology {name}"));
    } else if !before.is_killed {
        check_status(name, Status::Killed)?;
        let link = command.gateway.map().existing(name)?.responsive().cloned();
        let has_committed = async { link?.ask(&passed, COMMIT_PATIENCE).await?.ok() }.await.is_some();
        command.replace(Some(&before), Some(&Spec { is_killed: true, ..before.clone() })).await?;
        if !has_committed {
            command.log("killed while it was not running, so it stays at its last commit");
        }
    }
    Ok(Json(success("kill", name)).into_response())
}

pub(super) async fn rebalance(
    State(gateway): State<Arc<Gateway>>,
    path: Result<Path<(String, u32)>, PathRejection>,
    body: Bytes,
) -> Answer {
    let (Path((id, _wait_secs)), options) = (path?, RebalanceOptions::read(&body)?);
    Command::run(gateway, id, async move |command| {
        let outline = command.gateway.map().living(&command.name)?.outline.clone();
        let components = outline.read().as_ref().map(|outline| outline.components.clone()).unwrap_or_default();
        let before = command.existing().await?;
        let workers = options.workers(&components, before.workers)?;
        command.launch(Some(&before), Spec { workers, ..before.clone() }, None).await?;
        command.log(&format!("rebalanced to {workers} workers"));
        Ok(control::rebalanced(&command.name, workers).into_response())
    })
    .await
}

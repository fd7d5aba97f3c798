//! What a coordinator tells Nimbus, so that it can find the topology that a request means.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use tine_engine::{Candidate, Kind};

use super::sessions::Sessions;
use super::{manage, sql};
use crate::Service;
use crate::http::{Failure, blocking};

pub(crate) const OUTLINE: &str = "/outline";
/// It takes the body of a request to `/sql`, and fails unless that means something here.
pub(crate) const FITS: &str = "/fits";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Outline {
    pub functions: BTreeSet<String>,
    pub relations: BTreeSet<String>,
    /// Its definitions, spouts and bolts.
    pub components: Vec<String>,
    /// Those that are running a statement, or have a transaction open.
    pub sessions: Vec<String>,
}

impl Outline {
    pub fn names(&self, kind: Kind) -> &BTreeSet<String> {
        if kind == Kind::Drpc { &self.functions } else { &self.relations }
    }
}

pub(super) async fn describe(
    State(service): State<Arc<Service>>,
    Extension(sessions): Extension<Arc<Sessions>>,
) -> Result<Json<Outline>, Failure> {
    blocking(move || {
        let mut outline = Outline { sessions: sessions.ids(), ..Outline::default() };
        for topology in service.engine.topologies() {
            outline.functions.extend(Candidate::names(&topology, Kind::Drpc));
            outline.relations.extend(Candidate::names(&topology, Kind::Table));
            outline.components.extend(manage::components(&topology));
        }
        Ok(Json(outline))
    })
    .await
}

pub(super) async fn fits(State(service): State<Arc<Service>>, body: Bytes) -> Result<(), Failure> {
    blocking(move || {
        let script = sql::read_request(&body)?.script()?;
        Ok(service.engine.topologies().iter().try_for_each(|topology| Candidate::fits(topology, &script))?)
    })
    .await
}

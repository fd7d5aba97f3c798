//! `/sql`, and the routes that manage topologies.

mod conversation;
mod json;
mod manage;
mod message;
mod outlet;
mod remarks;
mod sessions;
mod sql;

use std::sync::Arc;

use axum::Extension;
use axum::routing::{get, post};

use crate::http::Routes;
pub use conversation::{Cancel, Conversation, Request, Subscribing};
pub use json::Remarks;
pub use message::{Message, Standing};
pub(crate) use remarks::pass_on;
pub(crate) use sql::{call, wants_frames};

pub(crate) fn routes() -> Routes {
    vec![
        ("/sql", post(sql::run).delete(sql::cancel).layer(Extension(Arc::new(sessions::Sessions::default())))),
        ("/api/v1/topology/{id}/submit", post(manage::submit)),
        ("/api/v1/topology/{id}/activate", post(manage::activate)),
        ("/api/v1/topology/{id}/deactivate", post(manage::deactivate)),
        ("/api/v1/topology/{id}/kill/{wait}", post(manage::kill)),
        ("/api/v1/topology/{id}/rebalance/{wait}", post(manage::rebalance)),
        ("/api/v1/cluster/configuration", get(manage::configuration)),
        ("/api/v1/backup", get(manage::backup)),
    ]
}

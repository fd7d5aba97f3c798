//! `/sql`, and the routes that manage topologies.

mod conversation;
mod json;
mod manage;
mod message;
mod outlet;
mod outline;
mod remarks;
mod sessions;
mod sql;

use std::sync::Arc;

use axum::Extension;
use axum::routing::{get, post};

use crate::http::Routes;
pub use conversation::{Cancel, Conversation, Request, Subscribing};
pub use json::Remarks;
pub(crate) use manage::{Kill, RebalanceOptions, check_workers, read_submission, rebalanced, stream_backup, success};
pub use message::{Message, Standing};
pub(crate) use outline::{FITS, OUTLINE, Outline};
pub(crate) use remarks::pass_on;
pub(crate) use sql::{Choices, call, read_json, read_request, to_json, wants_frames};

pub(crate) const PROGRAM: &str = "/api/v1/topology/{id}/program";
pub(crate) const BACKUP: &str = "/api/v1/backup";
pub(crate) const RESTORE: &str = "/api/v1/restore";

/// Whether the path takes a body that may be too large for memory.
pub(crate) fn is_upload(path: &str) -> bool {
    let action = path.strip_prefix("/api/v1/topology/").and_then(|rest| rest.split_once('/'));
    path == RESTORE || matches!(action, Some((_, "program")))
}

pub(crate) fn routes(is_behind_nimbus: bool) -> Routes {
    let sessions = Extension(Arc::new(sessions::Sessions::default()));
    let mut routes: Routes = vec![
        ("/sql", post(sql::run).delete(sql::cancel).layer(sessions.clone())),
        ("/api/v1/topology/{id}/submit", post(manage::submit)),
        ("/api/v1/topology/{id}/activate", post(manage::activate)),
        ("/api/v1/topology/{id}/deactivate", post(manage::deactivate)),
        ("/api/v1/topology/{id}/kill/{wait}", post(manage::kill)),
        ("/api/v1/topology/{id}/rebalance/{wait}", post(manage::rebalance)),
        ("/api/v1/cluster/configuration", get(manage::configuration)),
        (BACKUP, get(manage::backup)),
        (PROGRAM, post(manage::refuse_upload)),
        (RESTORE, post(manage::refuse_upload)),
    ];
    if is_behind_nimbus {
        routes.extend([(OUTLINE, get(outline::describe).layer(sessions)), (FITS, post(outline::fits))]);
    }
    routes
}

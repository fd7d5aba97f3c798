//! The web UI, Storm's REST paths, and metrics.

use axum::response::{IntoResponse, Response};

use crate::http::Routes;

pub(crate) fn routes() -> Routes {
    Vec::new()
}

/// The body of the 401 for a browser's `GET /`.
pub(crate) fn sign_in_page() -> Response {
    "send the token as Authorization: Bearer …".into_response()
}

//! `/sql`, and the routes that manage topologies.

use crate::http::Routes;

pub(crate) fn routes() -> Routes {
    Vec::new()
}

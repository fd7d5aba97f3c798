//! The web UI, Storm's REST paths, and metrics. All of them read [`Topology::report`](tine_engine::Topology::report).

mod assets;
mod cluster;
mod component;
mod history;
mod metrics;
mod reading;
mod topology;
mod window;

use axum::routing::get;

use crate::http::Routes;
pub(crate) use assets::{file, sign_in_page};
pub(crate) use cluster::{VERSION, nimbus, slots, totals};
pub(crate) use history::{Histories, keep_history};
pub(crate) use metrics::scrape_cluster;
pub(crate) use reading::{merge, uptime};

pub(crate) fn routes() -> Routes {
    vec![
        ("/metrics", get(metrics::scrape)),
        ("/api/v1/cluster/summary", get(cluster::summary)),
        ("/api/v1/nimbus/summary", get(cluster::nimbuses)),
        ("/api/v1/supervisor/summary", get(cluster::supervisors)),
        ("/api/v1/topology/summary", get(cluster::topologies)),
        ("/api/v1/topology-workers/{id}", reading::route(topology::workers)),
        ("/api/v1/topology/{id}", reading::route(topology::page)),
        ("/api/v1/topology/{id}/metrics", reading::route(topology::metrics)),
        ("/api/v1/topology/{id}/lag", reading::route(topology::lag)),
        ("/api/v1/topology/{id}/visualization", reading::route(topology::visualization)),
        ("/api/v1/topology/{id}/history", reading::route(topology::history)),
        ("/api/v1/topology/{id}/definitions", get(topology::definitions)),
        ("/api/v1/topology/{id}/component/{component}", get(component::page)),
    ]
}

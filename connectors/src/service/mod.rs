//! What the connectors to other systems share. Each is an [`Inlet`], an [`Outlet`](crate::sink::Outlet), or both.
//!
//! A connector's code is plain and blocking. It gets a thread of its own, and after an outage it is connected again.

mod fault;
mod inlet;
mod pump;
mod quiet;
mod trust;

pub use fault::{Fault, Retry, Secrets, Warn};
pub use inlet::{Inlet, Intake, Polled, Reach, Sample, Start};
pub(crate) use pump::Pump;
pub(crate) use quiet::Quiet;
pub(crate) use trust::{CA_FILE, Trust};

use std::sync::Arc;

use crate::options::{Known, Options};
use crate::sink::Outlet;
use crate::{SinkSpec, SourceSpec, SpecError};

/// Two are compiled in, so rustls would not pick one.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but all of Tine uses it")]
pub(crate) fn choose_tls_provider() {
    // It fails only if a provider is installed already.
    drop(rustls::crypto::ring::default_provider().install_default());
}

/// These check a definition, and touch no network.
type NewInlet = fn(&SourceSpec, &Options) -> Result<Arc<dyn Inlet>, SpecError>;
type NewOutlet = fn(&SinkSpec, &Options) -> Result<Arc<dyn Outlet>, SpecError>;

pub(crate) struct Service {
    /// The values of `connector` that mean it.
    pub names: &'static [&'static str],
    /// Its own options, besides those that all connectors and the formats take.
    pub options: &'static [Known],
    pub inlet: Option<NewInlet>,
    pub outlet: Option<NewOutlet>,
}

pub(crate) const SERVICES: &[Service] = &[
    // One line each.
    crate::file::sink::SERVICE,
    crate::kafka::SERVICE,
    crate::postgres::SERVICE,
    crate::stdout::SERVICE,
    crate::datagen::SERVICE,
    crate::rabbitmq::SERVICE,
    crate::redis::SERVICE,
    crate::shell::SERVICE,
    crate::webhook::SERVICE,
    crate::supplied::SERVICE,
];

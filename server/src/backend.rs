//! What answers the clients of every protocol.

use std::sync::Arc;

use crate::nimbus::Gateway;
use crate::{Front, Service};

#[derive(Clone)]
pub(crate) enum Backend {
    Engine(Arc<Service>),
    Cluster(Arc<Gateway>),
}

impl Backend {
    pub fn front(&self) -> &Arc<Front> {
        match self {
            Self::Engine(service) => &service.front,
            Self::Cluster(gateway) => &gateway.front,
        }
    }
}

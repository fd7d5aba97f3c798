//! The connector `rust`, whose code a program that embeds Tine supplies. Until it does, a stand-in refuses to connect.

use std::sync::Arc;

use crate::options::own;
use crate::service::Service;
use crate::{Fault, Inlet, Intake, Outlet, Publisher, Start};

/// The value of `connector` that means it.
pub const SUPPLIED: &str = "rust";

pub(crate) const SERVICE: Service = Service {
    names: &[SUPPLIED],
    options: &[own(&["finite"]), own(&["append_only"])],
    inlet: Some(|_, options| Ok(Arc::new(StandIn { is_finite: options.flag("finite")?.unwrap_or(false) }))),
    outlet: Some(|spec, options| {
        if options.flag("append_only")? == Some(true) {
            spec.require_append_only("a state's updater", "read the state through its stream of new values")?;
        }
        Ok(Arc::new(StandIn { is_finite: false }))
    }),
};

struct StandIn {
    is_finite: bool,
}

fn missing() -> Fault {
    Fault::fatal("it is Rust code that this program has not supplied; run the program that submits this topology")
}

impl Inlet for StandIn {
    fn connect(&self, _: &Start) -> Result<Box<dyn Intake>, Fault> {
        Err(missing())
    }

    fn signature(&self) -> String {
        String::new()
    }

    fn is_finite(&self) -> bool {
        self.is_finite
    }

    fn forgets(&self) -> Option<&'static str> {
        Some("a spout's batches are not kept")
    }

    fn consumes(&self) -> bool {
        false
    }
}

impl Outlet for StandIn {
    fn connect(&self, _: &str) -> Result<Box<dyn Publisher>, Fault> {
        Err(missing())
    }
}

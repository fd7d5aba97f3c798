//! The connector `rust`, whose code a program that embeds Tine supplies. Until it does, it refuses to connect.

use std::sync::Arc;

use crate::options::own;
use crate::service::Service;
use crate::{Fault, Inlet, Intake, Outlet, Publisher, Start};

/// The value of `connector` that means it.
pub const SUPPLIED: &str = "rust";

pub(crate) const SERVICE: Service = Service {
    names: &[SUPPLIED],
    options: &[own(&["finite"]), own(&["append_only"])],
    inlet: Some(|_, options| {
        let is_finite = options.flag("finite")?.unwrap_or(false);
        Ok(Arc::new(SuppliedInlet { connect: Box::new(|_| Err(missing())), is_finite }))
    }),
    outlet: Some(|spec, options| {
        if options.flag("append_only")? == Some(true) {
            spec.require_append_only("a state's updater", "read the state through its stream of new values")?;
        }
        Ok(Arc::new(MissingOutlet))
    }),
};

type Connect = Box<dyn Fn(&Start) -> Result<Box<dyn Intake>, Fault> + Send + Sync>;

pub(crate) struct SuppliedInlet {
    pub connect: Connect,
    pub is_finite: bool,
}

struct MissingOutlet;

fn missing() -> Fault {
    Fault::fatal("it is Rust code that this program has not supplied; run the program that submits this topology")
}

impl Inlet for SuppliedInlet {
    fn connect(&self, start: &Start) -> Result<Box<dyn Intake>, Fault> {
        (self.connect)(start)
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

impl Outlet for MissingOutlet {
    fn connect(&self, _: &str) -> Result<Box<dyn Publisher>, Fault> {
        Err(missing())
    }
}

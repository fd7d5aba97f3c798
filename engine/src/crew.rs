//! A topology whose bolts run in several processes. The coordinator sends the others a recipe, and each wires the same
//! dataflow from it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tine_runtime::crew::Share;
use tine_runtime::{Failure, Idle, Spout};
use tine_state::Snapshot;

use crate::catalog::{Catalog, Entry};
use crate::trident::BuiltTopology;
use crate::wiring::{Purpose, Wiring};
use crate::{Engine, Options, Result, Script};

/// The runs that a coordinator holds in memory are rewritten whenever its log starts again.
pub(crate) const RESIDENT_BYTES_MAX: u64 = 16 << 20;

/// What a program that was submitted to a cluster runs.
pub enum Job {
    /// Its queries are skipped.
    Script(Script),
    /// One from the Trident builder.
    Trident(BuiltTopology),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Recipe {
    catalog: Vec<Vec<u8>>,
    watched: Vec<String>,
    logged: Vec<String>,
    drain: bool,
}

impl Recipe {
    pub fn encode(snapshot: &Snapshot, watched: &[&Entry], logged: &[&Entry], options: &Options) -> Result<Vec<u8>> {
        let names = |entries: &[&Entry]| entries.iter().map(|entry| entry.name().into()).collect();
        let catalog = Catalog::stored(snapshot)?;
        let recipe = Self { catalog, watched: names(watched), logged: names(logged), drain: options.drain };
        Ok(postcard::to_stdvec(&recipe).map_err(Failure::from)?)
    }
}

#[doc(hidden)]
impl Engine {
    /// Makes the topology what the job says, and leaves it as active or inactive as it was.
    pub fn define(&self, name: &str, job: &Job) -> Result<()> {
        let topology = self.topology(name)?;
        match job {
            Job::Script(script) => topology.define(script),
            Job::Trident(built) => built.hand_to(self, &topology, |script| topology.define(script)),
        }
    }

    /// Registers the job's own operations, as a hand must before it builds a share.
    pub fn equip(&self, job: &Job) {
        if let Job::Trident(built) = job {
            built.register(self);
        }
    }

    /// Wires a hand's share of the coordinator's dataflow.
    pub fn share(&self, recipe: &[u8]) -> Result<Share> {
        let recipe: Recipe = postcard::from_bytes(recipe).map_err(Failure::from)?;
        let options = Options { drain: recipe.drain, ..self.options().clone() };
        let (catalog, mut decoders) = (Catalog::of_stored(&recipe.catalog, &options)?, HashMap::new());
        let open = &mut |entry: &Entry, wanted: &[bool]| -> Result<(Box<dyn Spout>, _)> {
            let unpack = entry.connector()?.and_then(|source| source.unpacker(wanted));
            decoders.extend(unpack.map(|unpack| (entry.name().to_string(), unpack)));
            Ok((Box::new(Idle), None))
        };
        let entries =
            |names: &[String]| names.iter().map(|name| Ok(&**catalog.relation(name)?.0)).collect::<Result<Vec<_>>>();
        let mut wiring = Wiring::new(&catalog, &options, Purpose::Live, open);
        wiring.live(&entries(&recipe.watched)?, &entries(&recipe.logged)?, |_, _, _| {})?;
        let (topology, spouts) = (wiring.topology, wiring.spouts);
        let spouts: Vec<_> = spouts.into_iter().map(|(name, id)| (name.to_string(), id)).collect();
        let unpackers = spouts.into_iter().filter_map(|(name, id)| Some((id, decoders.remove(&name)?))).collect();
        Ok(Share { topology, unpackers, settings: options.settings() })
    }
}

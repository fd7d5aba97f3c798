//! Hands a built topology to an engine.

use std::sync::Arc;

use tine_planner::{Kind, Parameters};

use super::builder::OWN;
use super::supplied::Supplies;
use super::text::{Clause, quoted};
use crate::{Engine, Error, Result, Script, Topology};

/// What the planner's errors call the script.
const SCRIPT: &str = "trident";

/// A topology whose names and fields are right, ready for [`Engine::submit_topology`].
pub struct BuiltTopology {
    pub(super) clauses: Vec<Clause>,
    /// The sinks that keep streams without state running.
    pub(super) ends: Vec<String>,
    pub(super) supplies: Supplies,
}

impl BuiltTopology {
    /// The same topology in the pipeline language.
    pub fn script(&self) -> String {
        self.clauses.iter().map(|clause| format!("{}\n", clause.text)).collect()
    }

    /// Moves an error from its line in the script to the call that wrote the line.
    fn reworded(&self, error: Error) -> Error {
        let Error::Statement(cause) = &error else { return error };
        let hint = match cause.advice() {
            Some(hint) if hint.contains("backfill = false") => {
                Some("call start_from_now() on its state, or start afresh with Topology::reset")
            }
            hint => hint.filter(|hint| !hint.contains(" AS")),
        };
        let line = || cause.to_string().strip_prefix(SCRIPT)?.split(':').nth(1)?.parse::<usize>().ok();
        let mut sites = self.clauses.iter().flat_map(|clause| clause.text.split('\n').map(|_| clause.site));
        match line().and_then(|line| sites.nth(line - 1)) {
            Some(site) => site.blame(cause.message(), hint).into(),
            None => hint.into_iter().fold(tine_planner::Error::new(cause.message()), tine_planner::Error::hint).into(),
        }
    }

    pub(crate) fn register(&self, engine: &Engine) {
        self.supplies.code.iter().for_each(|code| code.register(engine));
    }

    /// Gives the topology its code, and has `define` carry out its script.
    pub(crate) fn hand_to(
        &self,
        engine: &Engine,
        topology: &Topology,
        define: impl FnOnce(&Script) -> Result<()>,
    ) -> Result<()> {
        self.supply(engine, topology).and_then(|script| define(&script)).map_err(|error| self.reworded(error))
    }

    fn supply(&self, engine: &Engine, topology: &Topology) -> Result<Script> {
        for other in engine.topologies().iter().filter(|other| other.name() != topology.name()) {
            if let Some(code) = self.supplies.code.iter().find(|code| other.supplied.clashes_with(code)) {
                let error = format!("topology \"{}\" has another operation named \"{}\"", other.name(), code.name);
                return Err(tine_planner::Error::new(error).hint("rename one, or clone the first to share it").into());
            }
        }
        self.register(engine);
        let script = Script::parse(SCRIPT, &self.script(), &Parameters::new())?;
        topology.check_with_inputs(&script)?;
        // An earlier version may be running, with its own code. If it has failed, that has been reported.
        _ = topology.stop();
        let is_spent = |name: &String| name.starts_with(&format!("{OWN}end")) && !self.ends.contains(name);
        for name in topology.names(Kind::Sink).into_iter().filter(is_spent) {
            topology.execute(&format!("DROP SINK {}", quoted(&name)))?;
        }
        topology.supplied.replace(self.supplies.clone(), topology.txid());
        Ok(script)
    }
}

impl Engine {
    /// Starts a Trident topology under `name`. State that is stored under that name, and whose plan is the same, goes on
    /// from its last txid.
    pub fn submit_topology(&self, name: &str, built: BuiltTopology) -> Result<Arc<Topology>> {
        Self::check_name(name)?;
        let topology = self.topology(name)?;
        built.hand_to(self, &topology, |script| topology.submit_script(script))?;
        Ok(topology)
    }
}

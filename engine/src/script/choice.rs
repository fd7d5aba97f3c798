//! Which topology is meant by a request that names none.

use std::sync::Arc;

use tine_planner::Kind;

use crate::{Engine, Error, Result, Script, Status, Topology};

/// A topology, or what is known of one that runs elsewhere.
pub trait Candidate {
    /// Its name.
    fn name(&self) -> &str;
    /// Whether it is killed.
    fn is_killed(&self) -> bool;
    /// Whether nothing is defined in it.
    fn is_empty(&self) -> bool;
    /// Whether `name` is one of its [`names`](Self::names).
    fn has(&self, kind: Kind, name: &str) -> bool;
    /// Its names that share a namespace with `kind`.
    fn names(&self, kind: Kind) -> Vec<String>;
    /// Whether the script's names all mean something in it.
    fn fits(&self, script: &Script) -> Result<()>;
}

impl Candidate for Arc<Topology> {
    fn name(&self) -> &str {
        Topology::name(self)
    }

    fn is_killed(&self) -> bool {
        self.status() == Status::Killed
    }

    fn is_empty(&self) -> bool {
        self.definitions().is_empty()
    }

    fn has(&self, kind: Kind, name: &str) -> bool {
        Topology::has(self, kind, name)
    }

    fn names(&self, kind: Kind) -> Vec<String> {
        Topology::names(self, kind)
    }

    fn fits(&self, script: &Script) -> Result<()> {
        Topology::fits(self, script)
    }
}

/// The only one that has this DRPC function, or for any other `kind` this table, source or view. Killed ones count last.
pub fn owner_of<'a, C: Candidate>(kind: Kind, name: &str, all: impl Iterator<Item = &'a C> + Clone) -> Result<&'a C> {
    let noun = if kind == Kind::Drpc { "function" } else { "table" };
    let owners = || all.clone().filter(|topology| topology.has(kind, name));
    let mut every = owners();
    if let (Some(only), None) = (every.next(), every.next()) {
        return Ok(only);
    }
    let has_living = owners().any(|topology| !topology.is_killed());
    let mut having = owners().filter(|topology| !has_living || !topology.is_killed());
    match (having.next(), having.next()) {
        (Some(only), None) => Ok(only),
        (Some(first), Some(second)) => {
            Err(ambiguous(&format!("{noun} \"{name}\""), [first, second].into_iter().chain(having)))
        }
        (None, _) => {
            let known: Vec<String> = all.clone().flat_map(|topology| topology.names(kind)).collect();
            Err(Error::NotFound(tine_planner::Error::unknown(noun, name, known.iter().map(String::as_str))))
        }
    }
}

impl Script {
    /// The name of the only topology in which its names all mean something. Empty and killed ones count last, and
    /// definitions that need no other topology go to the interactive one.
    pub fn home<'a, C: Candidate>(&self, all: &'a [C]) -> Result<&'a str> {
        match all {
            [only] => return Ok(only.name()),
            _ if all.is_empty() || self.names_nothing() => return Ok(Engine::INTERACTIVE),
            _ => {}
        }
        let in_use = |topology: &&C| !topology.is_killed() && !topology.is_empty();
        match all.iter().filter(in_use).collect::<Vec<_>>()[..] {
            [only] if !self.defines() => return Ok(only.name()),
            _ => {}
        }
        let (mut fitting, mut errors) = (Vec::new(), Vec::new());
        for topology in all {
            topology.fits(self).map_or_else(|error| errors.push(error), |()| fitting.push(topology));
        }
        if self.defines() && fitting.iter().any(|topology| topology.name() == Engine::INTERACTIVE) {
            return Ok(Engine::INTERACTIVE);
        }
        if fitting.iter().any(in_use) {
            fitting.retain(in_use);
        }
        // The error that is not about a missing table comes from the topology that was meant, as does a suggestion.
        let distance = |text: String| (text.contains("unknown table"), !text.contains("did you mean"));
        match fitting[..] {
            [only] => Ok(only.name()),
            [] => Err(errors.into_iter().min_by_key(|error| distance(error.to_string())).unwrap_or(Error::Interrupted)),
            _ => Err(ambiguous("what this names", fitting.into_iter())),
        }
    }
}

fn ambiguous<'a, C: Candidate + 'a>(what: &str, topologies: impl Iterator<Item = &'a C>) -> Error {
    let names: Vec<&str> = topologies.map(C::name).collect();
    Error::Failed(format!(
        "{what} is in several topologies: {}; choose one with --topology, or ?topology= over HTTP",
        names.join(", ")
    ))
}

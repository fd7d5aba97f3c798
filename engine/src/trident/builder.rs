//! Gathers a topology's statements as its streams are built.

use std::cell::RefCell;
use std::rc::Rc;

use tine_planner::Error;
use tine_planner::functions::{aggregate, scalar};

use super::operations::Code;
use super::stream::{Origin, Stream};
use super::supplied::Supplies;
use super::text::{Clause, Site, owned, quoted};
use super::{BuiltTopology, Input, TridentState};
use crate::Result;

/// What the builder's own names begin with.
pub(super) const OWN: &str = "$";

/// A topology that is being built. A mistake in any call is reported by [`build`](Self::build).
#[derive(Default)]
pub struct TridentTopology(Rc<RefCell<Graph>>);

#[derive(Default)]
pub(super) struct Graph {
    pub clauses: Vec<Clause>,
    names: Vec<String>,
    /// Each DRPC function, with the steps that end in the one added last.
    pub calls: Vec<(Clause, Vec<Clause>)>,
    /// By stream: its input and steps, for as long as nothing reads it.
    pub loose: Vec<Option<(String, Vec<Clause>)>>,
    pub supplies: Supplies,
    mistake: Option<Error>,
}

impl Graph {
    /// Only the first mistake is kept, since others may follow from it.
    pub fn check<T: Default>(&mut self, site: Site, outcome: Result<T, Error>) -> T {
        outcome.unwrap_or_else(|error| {
            self.mistake.get_or_insert(site.blame(error.message(), error.advice()));
            T::default()
        })
    }

    /// Takes a name for a stream, a state or a sink.
    pub fn claim(&mut self, site: Site, name: &str) {
        let claimed = match name {
            _ if name.is_empty() || name.starts_with(OWN) || name.contains('#') => {
                Err(Error::new(format!("{name:?} cannot be a name: it is empty, starts with {OWN} or has a #")))
            }
            _ if self.names.iter().any(|own| own == name) => {
                Err(Error::new(format!("there is already a stream, state or sink named \"{name}\"")))
            }
            _ => Ok(()),
        };
        self.check(site, claimed);
        self.names.push(name.into());
    }

    pub fn add_code(&mut self, site: Site, code: Option<Code>) {
        let Some(code) = code else { return };
        match self.supplies.code.iter().find(|own| own.name == code.name) {
            None if scalar(&code.name).is_some() || aggregate(&code.name).is_some() => {
                let error = Error::new(format!("the name \"{}\" would hide a built-in function", code.name));
                self.check::<()>(site, Err(error));
            }
            None => self.supplies.code.push(code),
            Some(own) if own.is(&code) => {}
            Some(_) => {
                let error = Error::new(format!("there are two operations named \"{}\"", code.name));
                self.check::<()>(site, Err(error.hint("rename one, or clone the first to use it again")));
            }
        }
    }

    pub fn say(&mut self, site: Site, text: String) {
        self.clauses.push(Clause { text, site });
    }

    fn pipeline(&mut self, head: Clause, steps: &[Clause]) {
        self.clauses.push(head);
        self.clauses.extend(steps.iter().map(|step| Clause { text: format!("  |> {}", step.text), site: step.site }));
        self.clauses.last_mut().expect("it has a head").text.push(';');
    }

    pub fn define(&mut self, site: Site, name: &str, input: &str, steps: &[Clause]) {
        self.pipeline(Clause { text: format!("{} = {}", quoted(name), quoted(input)), site }, steps);
    }

    /// A name by which other statements can read these steps.
    pub fn name_of(&mut self, site: Site, input: &str, steps: &[Clause]) -> String {
        if steps.is_empty() {
            return input.into();
        }
        let name = format!("{OWN}stream{}", self.names.iter().filter(|name| name.starts_with(OWN)).count() + 1);
        self.define(site, &name, input, steps);
        self.names.push(name.clone());
        name
    }
}

impl TridentTopology {
    /// A topology with no streams.
    pub fn new() -> Self {
        Self::default()
    }

    /// The tuples of a spout or a connector. How far it has read is stored under `name`.
    #[track_caller]
    pub fn new_stream(&self, name: &str, input: impl Into<Input>) -> Stream {
        self.source(Site::of("new_stream"), name, input.into())
    }

    fn source(&self, site: Site, name: &str, mut input: Input) -> Stream {
        let mut graph = self.0.borrow_mut();
        graph.claim(site, name);
        let statement = graph.check(site, input.statement(name));
        graph.say(site, statement);
        graph.supplies.spouts.extend(input.spout.take().map(|spout| (name.to_string(), spout)));
        Stream::new(self.0.clone(), Origin::Relation(name.into()), input.names())
    }

    /// A stream of one tuple for each call of `function`, with the field `args`. The answer is the output of the step
    /// that was added to it last.
    #[track_caller]
    pub fn new_drpc_stream(&self, function: &str) -> Stream {
        let (site, text, mut graph) =
            (Site::of("new_drpc_stream"), format!("drpc {}", quoted(function)), self.0.borrow_mut());
        if graph.calls.iter().any(|(head, _)| head.text == text) {
            graph.check::<()>(site, Err(Error::new(format!("there is already a DRPC stream named \"{function}\""))));
        }
        graph.calls.push((Clause { text, site }, Vec::new()));
        Stream::new(self.0.clone(), Origin::Call(graph.calls.len() - 1), vec!["args".into()])
    }

    /// State that holds every tuple of `input`. `MapGet` looks it up by `keys`, and gives a tuple for each match.
    #[track_caller]
    pub fn new_static_state<'a>(
        &self,
        name: &str,
        input: impl Into<Input>,
        keys: impl IntoIterator<Item = &'a str>,
    ) -> TridentState {
        let site = Site::of("new_static_state");
        self.source(site, &format!("{name}_input"), input.into()).keep(site, name, owned(keys), "")
    }

    /// Checks every name and field. The error says which call is wrong, by its place in the Rust source.
    pub fn build(self) -> Result<BuiltTopology> {
        let mut graph = self.0.take();
        if let Some(mistake) = graph.mistake {
            return Err(mistake.into());
        }
        // As in Trident, a stream that ends in no state still runs, for its side effects.
        let mut ends = Vec::new();
        for (input, steps) in std::mem::take(&mut graph.loose).into_iter().flatten() {
            let (site, name) = (steps[steps.len() - 1].site, format!("{OWN}end{}", ends.len() + 1));
            let (sink, input) = (quoted(&name), quoted(&graph.name_of(site, &input, &steps)));
            graph.say(
                site,
                format!("CREATE SINK {sink} FROM {input} WITH (connector = 'blackhole', backfill = false);"),
            );
            ends.push(name);
        }
        for (head, steps) in std::mem::take(&mut graph.calls) {
            graph.pipeline(head, &steps);
        }
        Ok(BuiltTopology { clauses: graph.clauses, ends, supplies: graph.supplies })
    }
}

//! A stream, and the steps that work on one tuple at a time or only place it.

use std::cell::RefCell;
use std::rc::Rc;

use tine_planner::Error;

use super::builder::Graph;
use super::operations::Applied;
use super::text::{Clause, Site, literal, owned, quoted, quoted_list};
use super::{Operation, Predicate};

/// Batches of tuples with named fields. Each step gives a new stream, so one stream may feed several.
#[derive(Clone)]
pub struct Stream {
    pub(super) graph: Rc<RefCell<Graph>>,
    pub(super) origin: Origin,
    pub(super) steps: Vec<Clause>,
    /// Its place in [`Graph::loose`].
    number: Option<usize>,
    pub(super) fields: Vec<String>,
    /// From a `group_by` that no step has used yet.
    pub(super) groups: Vec<String>,
    /// From a window that no aggregate has used yet: the fields that tell its windows apart.
    pub(super) window: Vec<String>,
}

#[derive(Clone)]
pub(super) enum Origin {
    Relation(String),
    /// Its place in [`Graph::calls`].
    Call(usize),
}

pub(super) fn check_known(fields: &[String], names: &[String]) -> Result<(), Error> {
    let unknown = names.iter().find(|name| !fields.contains(name));
    unknown.map_or(Ok(()), |name| Err(Error::unknown("field", name, fields.iter().map(String::as_str))))
}

pub(super) fn check_unique(fields: &[String]) -> Result<(), Error> {
    let repeated = fields.iter().enumerate().find(|(at, name)| fields[..*at].contains(name));
    repeated.map_or(Ok(()), |(_, name)| Err(Error::new(format!("the stream already has a field \"{name}\""))))
}

impl Stream {
    pub(super) fn new(graph: Rc<RefCell<Graph>>, origin: Origin, fields: Vec<String>) -> Self {
        Self { graph, origin, steps: Vec::new(), number: None, fields, groups: Vec::new(), window: Vec::new() }
    }

    pub(super) fn check<T: Default>(&self, site: Site, outcome: Result<T, Error>) -> T {
        self.graph.borrow_mut().check(site, outcome)
    }

    pub(super) fn known<'a>(&self, site: Site, names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
        let names = owned(names);
        self.check(site, check_known(&self.fields, &names));
        names
    }

    /// The text of an operation on these fields.
    pub(super) fn apply(&self, site: Site, operation: Applied, inputs: &[String], outputs: &[String]) -> String {
        let text = self.check(site, operation.text(inputs, outputs));
        self.graph.borrow_mut().add_code(site, operation.code);
        text
    }

    /// Notes that something reads this stream.
    pub(super) fn consume(&self) {
        if let Some(loose) = self.graph.borrow_mut().loose.get_mut(self.number.unwrap_or(usize::MAX)) {
            *loose = None;
        }
    }

    pub(super) fn step(&self, site: Site, text: String, fields: Vec<String>) -> Self {
        self.check(site, check_unique(&fields));
        self.consume();
        let (mut next, mut graph) = (Self { fields, ..self.clone() }, self.graph.borrow_mut());
        next.steps.push(Clause { text, site });
        match &self.origin {
            Origin::Call(call) => graph.calls.iter_mut().skip(*call).take(1).for_each(|it| it.1 = next.steps.clone()),
            Origin::Relation(input) => {
                next.number = Some(graph.loose.len());
                graph.loose.push(Some((input.clone(), next.steps.clone())));
            }
        }
        next
    }

    pub(super) fn plain_step(&self, site: Site, text: impl Into<String>) -> Self {
        self.step(site, text.into(), self.fields.clone())
    }

    /// A name by which a statement, or a step of `reader`, can read it.
    pub(super) fn relation(&self, site: Site, reader: &Self) -> String {
        let input = reader.check(site, self.input(reader));
        self.consume();
        reader.graph.borrow_mut().name_of(site, &input, &self.steps)
    }

    pub(super) fn input(&self, reader: &Self) -> Result<String, Error> {
        match (&self.origin, &reader.origin) {
            _ if !Rc::ptr_eq(&self.graph, &reader.graph) => Err(Error::new("that stream is of another topology")),
            (Origin::Relation(input), Origin::Relation(_)) => Ok(input.clone()),
            _ => Err(Error::new("a DRPC stream cannot be stored, joined or merged").hint("it can use state_query")),
        }
    }

    /// The names of its fields, in order.
    pub fn output_fields(&self) -> &[String] {
        &self.fields
    }

    /// Appends `outputs`: a tuple for each that `function` emits from `inputs`.
    #[track_caller]
    pub fn each<'a>(
        &self,
        inputs: impl IntoIterator<Item = &'a str>,
        function: impl Into<Operation>,
        outputs: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let (site, outputs) = (Site::of("each"), owned(outputs));
        let item = self.apply(site, function.into().0, &self.known(site, inputs), &outputs);
        self.step(site, format!("each({item})"), [self.fields.clone(), outputs].concat())
    }

    /// Keeps the tuples whose `inputs` the filter accepts.
    #[track_caller]
    pub fn filter<'a>(&self, inputs: impl IntoIterator<Item = &'a str>, filter: impl Into<Predicate>) -> Self {
        let site = Site::of("filter");
        self.plain_step(site, format!("filter({})", self.apply(site, filter.into().0, &self.known(site, inputs), &[])))
    }

    /// Replaces each tuple with what `function` makes of all its fields. With no `outputs`, the names stay.
    #[track_caller]
    pub fn map<'a>(&self, function: impl Into<Operation>, outputs: impl IntoIterator<Item = &'a str>) -> Self {
        self.replace(Site::of("map"), "map", function.into(), owned(outputs))
    }

    /// Like [`map`](Self::map), with any number of tuples for each.
    #[track_caller]
    pub fn flat_map<'a>(&self, function: impl Into<Operation>, outputs: impl IntoIterator<Item = &'a str>) -> Self {
        self.replace(Site::of("flat_map"), "flatMap", function.into(), owned(outputs))
    }

    fn replace(&self, site: Site, step: &str, function: Operation, outputs: Vec<String>) -> Self {
        let outputs = if outputs.is_empty() { self.fields.clone() } else { outputs };
        self.step(site, format!("{step}({})", self.apply(site, function.0, &self.fields, &outputs)), outputs)
    }

    /// Keeps these fields, in this order.
    #[track_caller]
    pub fn project<'a>(&self, fields: impl IntoIterator<Item = &'a str>) -> Self {
        let site = Site::of("project");
        let fields = self.known(site, fields);
        self.step(site, format!("project({})", quoted_list(&fields)), fields)
    }

    /// Shows each tuple to the engine's listener, as [`Event::Peeked`](crate::Event::Peeked).
    #[track_caller]
    pub fn peek(&self) -> Self {
        self.plain_step(Site::of("peek"), "peek()")
    }

    /// Has the next aggregate, `min_by`, `max_by` or `first_n` work on each group.
    #[track_caller]
    pub fn group_by<'a>(&self, fields: impl IntoIterator<Item = &'a str>) -> Self {
        let site = Site::of("group_by");
        let groups = self.known(site, fields);
        self.check(site, check_unique(&groups));
        let next = self.plain_step(site, format!("groupBy({})", quoted_list(&groups)));
        Self { groups, ..next }
    }

    /// Applies steps that are used in several places.
    pub fn apply_assembly(&self, assembly: impl FnOnce(&Self) -> Self) -> Self {
        assembly(self)
    }

    /// The first tuples of each batch or group.
    #[track_caller]
    pub fn first_n(&self, FirstN { count, field, is_reversed }: FirstN) -> Self {
        let (site, order) = (Site::of("first_n"), if is_reversed { " DESC" } else { "" });
        self.pick(site, &field, format!("firstN({count}, {}{order})", quoted(&field)))
    }

    /// The tuple of each batch or group with the least `field`.
    #[track_caller]
    pub fn min_by(&self, field: &str) -> Self {
        self.pick(Site::of("min_by"), field, format!("minBy({})", quoted(field)))
    }

    /// The tuple of each batch or group with the greatest `field`.
    #[track_caller]
    pub fn max_by(&self, field: &str) -> Self {
        self.pick(Site::of("max_by"), field, format!("maxBy({})", quoted(field)))
    }

    fn pick(&self, site: Site, field: &str, text: String) -> Self {
        self.known(site, [field]);
        Self { groups: Vec::new(), ..self.plain_step(site, text) }
    }
}

/// Placement. These are checked, and change nothing: each operator is placed by its keys, on all workers.
impl Stream {
    /// Trident's `shuffle` and `localOrShuffle`.
    #[track_caller]
    pub fn shuffle(&self) -> Self {
        self.plain_step(Site::of("shuffle"), "shuffle()")
    }

    /// Trident's `partitionBy`.
    #[track_caller]
    pub fn partition_by<'a>(&self, fields: impl IntoIterator<Item = &'a str>) -> Self {
        let site = Site::of("partition_by");
        self.plain_step(site, format!("partitionBy({})", quoted_list(&self.known(site, fields))))
    }

    /// Trident's `broadcast`. No tuple is repeated.
    #[track_caller]
    pub fn broadcast(&self) -> Self {
        self.plain_step(Site::of("broadcast"), "broadcast()")
    }

    /// Trident's `global`.
    #[track_caller]
    pub fn global(&self) -> Self {
        self.plain_step(Site::of("global"), "global()")
    }

    /// Trident's `batchGlobal`.
    #[track_caller]
    pub fn batch_global(&self) -> Self {
        self.plain_step(Site::of("batch_global"), "batchGlobal()")
    }

    /// Trident's `parallelismHint`.
    #[track_caller]
    pub fn parallelism_hint(&self, hint: usize) -> Self {
        self.plain_step(Site::of("parallelism_hint"), format!("parallelismHint({hint})"))
    }

    /// Trident's `name`.
    #[track_caller]
    pub fn name(&self, name: &str) -> Self {
        self.plain_step(Site::of("name"), format!("name({})", literal(name)))
    }
}

/// Which tuples [`Stream::first_n`] keeps.
pub struct FirstN {
    count: usize,
    field: String,
    is_reversed: bool,
}

impl FirstN {
    /// The `count` with the least `field`.
    pub fn new(count: usize, field: &str) -> Self {
        Self { count, field: field.into(), is_reversed: false }
    }

    /// Those with the greatest instead.
    pub fn reversed(self) -> Self {
        Self { is_reversed: true, ..self }
    }
}

//! Adds nodes to a plan. Equal nodes are added once, so repeated subqueries share their work.

use std::collections::HashMap;

use arrow::datatypes::DataType;

use crate::plan::{Expr, Labels, Literal, Mark, Moment, Node, Op, Plan, TimeRole, Traits};
use crate::{Catalog, Error, Indexes, Result};

pub(crate) type Typed = (Expr, DataType);

#[derive(Clone, Copy)]
pub(crate) enum Mode<'a> {
    /// Kept current as its input changes.
    View,
    /// Like a view, but only its answer at the end of the input matters, so no row is late.
    Answer,
    /// Run for each DRPC call. The indexes that it looks up will be made for it.
    Call,
    /// Run once, with the indexes that there are.
    Query(&'a dyn Indexes),
}

/// A node's output.
#[derive(Clone)]
pub(crate) struct Stream {
    pub node: usize,
    pub types: Vec<DataType>,
    pub traits: Traits,
    pub per_batch: bool,
    /// A join must only look it up.
    pub is_looked_up: bool,
    /// It is a mark join whose marks never turn false again.
    pub marks_only_rise: bool,
}

impl Stream {
    pub fn column(&self, column: usize) -> Typed {
        (Expr::Column(column), self.types[column].clone())
    }

    pub fn columns(&self) -> Vec<Typed> {
        (0..self.types.len()).map(|column| self.column(column)).collect()
    }
}

/// The input of an operator as it is being gathered: its keys, then each other expression once.
pub(crate) struct Columns(pub Vec<Typed>);

impl Columns {
    pub fn position(&mut self, typed: Typed) -> usize {
        self.0.iter().position(|known| *known == typed).unwrap_or_else(|| {
            self.0.push(typed);
            self.0.len() - 1
        })
    }

    /// Where each of the stream's own columns is.
    pub fn carry(&mut self, stream: &Stream) -> Vec<usize> {
        stream.columns().into_iter().map(|column| self.position(column)).collect()
    }
}

/// When the watermark frees each input's rows.
pub(super) type Expiry = Option<(Vec<Moment>, Mark)>;

pub(crate) struct Lowerer<'a> {
    pub catalog: &'a Catalog,
    pub mode: Mode<'a>,
    pub emits_touched: bool,
    nodes: Vec<Node>,
    positions: HashMap<Node, usize>,
}

impl<'a> Lowerer<'a> {
    pub fn new(catalog: &'a Catalog, mode: Mode<'a>) -> Self {
        Self { catalog, mode, emits_touched: false, nodes: Vec::new(), positions: HashMap::new() }
    }

    pub(super) fn is_stream(&self) -> bool {
        matches!(self.mode, Mode::View | Mode::Answer)
    }

    pub(super) fn follows_time(&self) -> bool {
        matches!(self.mode, Mode::View)
    }

    pub fn finish(self, output: &Stream, watermark: Option<usize>) -> Plan {
        super::prune::prune(Plan { nodes: self.nodes, output: output.node, watermark })
    }

    pub(super) fn node(&mut self, node: Node) -> usize {
        if matches!(node.op, Op::Constant { rows: 2.., .. }) {
            self.nodes.push(node);
            return self.nodes.len() - 1;
        }
        *self.positions.entry(node).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            self.nodes.len() - 1
        })
    }

    pub fn add(&mut self, op: Op, inputs: &[&Stream], types: Vec<DataType>, traits: Traits) -> Stream {
        self.add_timed(op, inputs, types, traits, None)
    }

    pub(super) fn add_timed(
        &mut self,
        op: Op,
        inputs: &[&Stream],
        types: Vec<DataType>,
        mut traits: Traits,
        expiry: Expiry,
    ) -> Stream {
        let per_batch = inputs.iter().any(|input| input.per_batch);
        let is_looked_up = matches!(inputs, [only] if only.is_looked_up);
        traits.append_only |= per_batch || !self.is_stream();
        if !self.follows_time() {
            traits.times.clear();
        }
        let (expiry, mark) = expiry
            .filter(|_| !per_batch)
            .map_or((Vec::new(), None), |(moments, mark)| (moments, Some(self.mark(&mark))));
        let inputs = inputs.iter().map(|input| input.node).collect();
        let node =
            self.node(Node { op, inputs, types: types.clone(), per_batch, mark, expiry, labels: Labels::default() });
        Stream { node, types, traits, per_batch, is_looked_up, marks_only_rise: false }
    }

    fn mark(&mut self, mark: &Mark) -> usize {
        let (op, inputs) = match mark {
            Mark::Local(node) => return *node,
            Mark::Source(relation) => (Op::WatermarkOf { relation: relation.clone() }, Vec::new()),
            Mark::Clock(sources) => (Op::Clock { sources: sources.clone() }, Vec::new()),
            Mark::Earliest { marks, skips_idle } => {
                (Op::Earliest { skips_idle: *skips_idle }, marks.iter().map(|mark| self.mark(mark)).collect())
            }
        };
        let (types, expiry, labels) = Default::default();
        self.node(Node { op, inputs, types, per_batch: false, mark: None, expiry, labels })
    }

    pub(super) fn constant(&mut self, columns: Vec<Literal>, rows: usize, types: Vec<DataType>) -> Stream {
        let traits = Traits { append_only: true, unique: (rows <= 1).then(Vec::new), ..Traits::default() };
        self.add(Op::Constant { columns, rows }, &[], types, traits)
    }

    /// One row of no columns.
    pub(super) fn unit(&mut self) -> Stream {
        self.constant(Vec::new(), 1, Vec::new())
    }

    pub fn project(&mut self, input: &Stream, columns: Vec<Typed>) -> Result<Stream> {
        self.check_repeatable(input, columns.iter().map(|(expr, _)| expr))?;
        Ok(self.project_unchecked(input, columns))
    }

    /// Appends columns.
    pub fn extend(&mut self, input: &Stream, more: Vec<Typed>) -> Result<Stream> {
        self.project(input, [input.columns(), more].concat())
    }

    pub fn pick(&mut self, input: &Stream, columns: impl IntoIterator<Item = usize>) -> Stream {
        self.project_unchecked(input, columns.into_iter().map(|column| input.column(column)).collect())
    }

    fn project_unchecked(&mut self, input: &Stream, columns: Vec<Typed>) -> Stream {
        if columns == input.columns() {
            return input.clone();
        }
        let (mut exprs, types): (Vec<Expr>, Vec<DataType>) = columns.into_iter().unzip();
        let mut traits = input.traits.through(&exprs.iter().map(Expr::as_column).collect::<Vec<_>>());
        let clock = TimeRole::Event(Mark::Clock(traits.sources.iter().cloned().collect()));
        traits.times.extend(
            (0..exprs.len()).filter(|&column| exprs[column] == Expr::Now).map(|column| (column, clock.clone())),
        );

        let mut source = input.clone();
        let below = &self.nodes[input.node];
        let labels: Vec<_> = exprs.iter().map(|expr| below.labels.0.get(&expr.as_column()?).cloned()).collect();
        if let Op::Project(inner) = &below.op
            && can_merge(&exprs, inner)
        {
            exprs = exprs.iter().map(|expr| expr.substitute(&|column| inner[column].clone())).collect();
            source.node = below.inputs[0];
        }
        let projected = self.add(Op::Project(exprs), &[&source], types, traits);
        labels
            .iter()
            .zip(0..)
            .for_each(|(label, column)| label.iter().for_each(|it| self.label(&projected, column, it)));
        projected
    }

    /// Notes a column's name for EXPLAIN, unless it has one, or this is one that the planner made up.
    pub fn label(&mut self, stream: &Stream, column: usize, name: &str) {
        let name = crate::logical::shown_name(name);
        if !name.starts_with("__") && name.chars().all(|c| c.is_alphanumeric() || c == '_') {
            // A filter computes no column, so the name also belongs to the node that does.
            let beneath = Some(&self.nodes[stream.node]).filter(|node| matches!(node.op, Op::Filter(_)));
            for node in beneath.map(|filter| filter.inputs[0]).into_iter().chain([stream.node]) {
                self.nodes[node].labels.0.entry(column).or_insert_with(|| name.into());
            }
        }
    }

    pub(super) fn label_as(&mut self, stream: &Stream, plan: &datafusion_expr::LogicalPlan) {
        plan.schema().fields().iter().zip(0..).for_each(|(field, column)| self.label(stream, column, field.name()));
    }

    /// A retraction cancels its row only if the same expression gives the same value again.
    pub(super) fn check_repeatable<'e>(&self, input: &Stream, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<()> {
        match exprs.into_iter().find_map(Expr::volatile_function) {
            Some(name) if name != "now" && !crate::functions::is_volatile(&name) => {
                self.require_append_only(input, &format!("{name}()")).map_err(|error| error.about(name))
            }
            Some(name) if !input.traits.append_only => {
                let error = Error::new(format!(
                    "{name}() cannot be kept current over rows that can change, since it differs each time"
                ));
                let hint = "call it when you read the view, or in a source's column list; a filter like ts > now() - INTERVAL '1' HOUR works anywhere";
                Err(error.about(name).hint(hint))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn require_append_only(&self, input: &Stream, what: &str) -> Result<()> {
        match input.traits.append_only {
            true => Ok(()),
            false => Err(Error::new(format!("{what} needs input that only grows, but these rows can be updated or deleted"))
                .hint("read a source, put newValuesStream() first, or use plain SQL joins and aggregates, which follow changes")),
        }
    }
}

/// Two projections become one unless that would compute something twice.
fn can_merge(outer: &[Expr], inner: &[Expr]) -> bool {
    let mut uses = vec![0; inner.len()];
    outer.iter().for_each(|expr| expr.visit_columns(|column| uses[column] += 1));
    let is_cheap = |expr: &Expr| !matches!(expr, Expr::Call(..));
    inner.iter().all(is_cheap)
        || (outer.iter().all(is_cheap)
            && inner
                .iter()
                .zip(uses)
                .all(|(expr, uses)| is_cheap(expr) || (uses <= 1 && expr.volatile_function().is_none())))
}

//! The bolts of each of a plan's operators.

use std::time::Duration;

use arrow::datatypes::DataType;
use tine_planner::plan::{self, Node, Op, Order, Role};
use tine_planner::{Body, Kind};
use tine_runtime::{Bolt, Failure, Grouping, NodeId};
use tine_state::StateId;

use super::explain::{Step, describe, holders};
use super::{Purpose, Subject, Wiring, column_types};
use crate::bolts::aggregate::{Combine, Merge, Shape};
use crate::bolts::apply::{Apply, Runner};
use crate::bolts::as_of::AsOf;
use crate::bolts::join::Join;
use crate::bolts::keying::RowFormat;
use crate::bolts::lookup::{Probe, lookup};
use crate::bolts::order::{Ordinal, arrival};
use crate::bolts::over::Over;
use crate::bolts::read::Scan;
use crate::bolts::session::Session;
use crate::bolts::stateless::{self, Constant};
use crate::bolts::store::Upsert;
use crate::bolts::timer::{Timer, queueing};
use crate::bolts::top_n::{TopN, Window, shortlist};
use crate::bolts::watermark::{Advance, Clock, DropLate, Earliest, Greatest, SourceTiming, Watermark};
use crate::catalog::{own_state, state_id, system};
use crate::functions::Code;
use crate::functions::shell::Children;
use crate::layout::Layout;
use crate::row::Codec;
use crate::{Result, sources};

/// The timing of a table that statements write. A connector has options for its own.
const TABLE_IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const TABLE_FUTURE_MAX: Duration = Duration::from_secs(24 * 60 * 60);

/// One node, with its inputs wired.
struct Site<'a> {
    subject: Subject<'a>,
    position: usize,
    node: &'a Node,
    inputs: Vec<NodeId>,
    mark: Option<NodeId>,
    step: Step,
}

impl Site<'_> {
    fn input_types(&self, input: usize) -> &[DataType] {
        self.subject.plan.input_types(self.node, input)
    }

    fn state(&self, number: usize) -> Option<StateId> {
        let is_partial = matches!(&self.node.op, Op::Aggregate(aggregate) if aggregate.partial);
        self.subject
            .entry
            .filter(|_| !self.node.per_batch && !is_partial)
            .map(|entry| state_id(entry.id, self.position, number))
    }

    fn states(&self, count: usize) -> Vec<Option<StateId>> {
        (0..count).map(|number| self.state(number)).collect()
    }

    fn format(&self, input: usize, keys: usize, order: &[Order]) -> Result<RowFormat> {
        Ok(RowFormat::new(self.input_types(input), keys, order, self.node.expiry.get(input))?)
    }

    fn step(&self, inputs: impl IntoIterator<Item = NodeId>, grouping: Grouping) -> Step {
        let inputs =
            inputs.into_iter().map(|input| (input, grouping)).chain(self.mark.map(|mark| (mark, Grouping::All)));
        Step { inputs: inputs.collect(), ..self.step.clone() }
    }
}

impl<'a> Wiring<'a> {
    pub(super) fn node(&mut self, subject: Subject<'a>, position: usize) -> Result<NodeId> {
        // A plan lists inputs first, so wiring in its order needs no recursion, however deep it is.
        let mut needed = vec![false; position + 1];
        needed[position] = true;
        for (at, node) in subject.plan.nodes[..=position].iter().enumerate().rev() {
            if needed[at] && !self.wired.contains_key(&(subject.name, at)) {
                node.inputs.iter().chain(&node.mark).for_each(|&input| needed[input] = true);
            }
        }
        let mut steps = None;
        for at in (0..=position).filter(|&at| needed[at]) {
            if !self.wired.contains_key(&(subject.name, at)) {
                let (node, wired) = (&subject.plan.nodes[at], |input: &usize| self.wired[&(subject.name, *input)]);
                let (inputs, mark) = (node.inputs.iter().map(wired).collect(), node.mark.as_ref().map(wired));
                let step = steps.get_or_insert_with(|| describe(self.catalog, subject))[at].clone();
                let id = self.operator(&Site { subject, position: at, node, inputs, mark, step })?;
                self.wired.insert((subject.name, at), id);
            }
        }
        Ok(self.wired[&(subject.name, position)])
    }

    fn local<B: Bolt + 'static>(
        &mut self,
        site: &Site,
        states: usize,
        build: impl Fn() -> Result<B, Failure> + Send + Sync + 'static,
    ) -> NodeId {
        self.bolt(site.step(site.inputs.clone(), Grouping::Local), site.states(states), build)
    }

    /// A bolt that prepares an input for the operator's own.
    fn helper<B: Bolt + 'static>(
        &mut self,
        site: &Site,
        input: usize,
        build: impl Fn() -> Result<B, Failure> + Send + Sync + 'static,
    ) -> NodeId {
        self.bolt(site.step.helper(site.inputs[input]), Vec::new(), build)
    }

    fn keying(&mut self, site: &Site, input: usize, format: &RowFormat) -> NodeId {
        self.keying_with(site, input, format, RowFormat::into_bolt)
    }

    /// A helper that `build` makes from each worker's own copy of the format.
    fn keying_with<B: Bolt + 'static>(
        &mut self,
        site: &Site,
        input: usize,
        format: &RowFormat,
        build: impl Fn(RowFormat) -> B + Send + Sync + 'static,
    ) -> NodeId {
        let format = format.clone();
        self.helper(site, input, move || Ok(build(format.clone())))
    }

    fn keyed<B: Bolt + 'static>(
        &mut self,
        site: &Site,
        inputs: &[NodeId],
        states: usize,
        build: impl Fn() -> Result<B, Failure> + Send + Sync + 'static,
    ) -> NodeId {
        self.bolt(site.step(inputs.iter().copied(), Grouping::Fields), site.states(states), build)
    }

    fn operator(&mut self, site: &Site<'a>) -> Result<NodeId> {
        let (types, origin) = (site.node.types.clone(), site.step.owner.clone());
        let functions = self.options.functions.clone();
        let inputs = if site.inputs.is_empty() { Vec::new() } else { site.input_types(0).to_vec() };
        Ok(match site.node.op.clone() {
            Op::Input => self.feed(site.subject, &site.step.line)?,
            Op::Scan { relation } => self.scan(site, &relation)?,
            Op::Constant { columns, rows } => self.local(site, 1, move || Ok(Constant::new(&columns, rows))),
            Op::Project(exprs) => {
                self.local(site, 0, move || stateless::project(&exprs, &inputs, &types, origin.clone(), &functions))
            }
            Op::Filter(conditions) => self.local(site, 0, move || {
                stateless::filter(&conditions, &inputs, types.clone(), origin.clone(), &functions)
            }),
            Op::Unnest { lists, keeps_empty } => {
                self.local(site, 0, move || Ok(stateless::unnest(lists.clone(), keeps_empty, types.clone())))
            }
            Op::Apply(apply) => self.apply(site, apply)?,
            Op::Union => self.local(site, 0, || Ok(stateless::each(|batch, out| out.emit(batch)))),
            Op::Inserts => self.local(site, 0, || Ok(stateless::inserts())),
            Op::Peek => {
                let listener = self.options.listener.clone();
                self.local(site, 0, move || Ok(stateless::peek(origin.clone(), listener.clone())))
            }
            Op::Arrival => self.local(site, 0, || Ok(arrival())),
            Op::Lookup { relation, keys, columns, keeps_unmatched, nulls_match } => {
                let layout = self
                    .catalog
                    .layout_for(&relation, &columns)
                    .ok_or_else(|| Failure::from(format!("{relation} has no index for this look-up")))?;
                let scan = Scan {
                    layout: layout.clone(),
                    types: column_types(self.catalog.relation(&relation)?.1),
                    wanted: types[inputs.len()..].to_vec(),
                };
                let bound: Vec<(usize, usize)> = columns.into_iter().zip(keys).collect();
                self.local(site, 0, move || {
                    lookup(scan.clone(), &inputs, Probe { bound: bound.clone(), keeps_unmatched, nulls_match })
                })
            }
            Op::Aggregate(aggregate) => self.aggregate(site, &aggregate)?,
            Op::Join(join) => self.join(site, join)?,
            Op::Ordinal => {
                let format = Ordinal::format(&inputs)?;
                let rows = self.keying(site, 0, &format);
                self.keyed(site, &[rows], 1, move || Ok(Ordinal::new(&format)))
            }
            Op::Upsert { key } => {
                let rest = (0..types.len()).filter(|column| !key.contains(column));
                let (value, order) =
                    (Codec::new(&inputs, rest.clone())?, Codec::ordered(&inputs, &[Order::ascending(types.len())])?);
                let format = RowFormat {
                    key: Codec::new(&inputs, key.clone())?,
                    suffix: order.then(&inputs, rest)?,
                    order,
                    types: inputs,
                    expiry: None,
                };
                let rows = self.keying_with(site, 0, &format, Upsert::keying);
                self.keyed(site, &[rows], 1, move || Ok(Upsert::new(&format, &value)))
            }
            Op::AsOf { keys, looks_back, inclusive } => {
                let order = [Order { descending: !looks_back, ..Order::ascending(keys) }];
                let (left, right) = (site.format(0, keys, &order)?, site.format(1, keys, &order)?);
                let rows = [
                    self.keying(site, 0, &left),
                    self.keying_with(site, 1, &right, move |format| format.into_bolt_without_nulls(keys + 1)),
                ];
                self.keyed(site, &rows, 2, move || Ok(AsOf::new([&left, &right], &types, inclusive)))
            }
            Op::TopN { keys, order, rank, skip, limit, append_only } => {
                let (format, window) = (site.format(0, keys, &order)?, Window { rank, skip, limit, append_only });
                let rows = self.keying_with(site, 0, &format, move |format| shortlist(format, window));
                self.keyed(site, &[rows], 1, move || Ok(TopN::new(&format, &types, window)))
            }
            Op::Over { keys, order, calls } => {
                let (format, descending) =
                    (site.format(0, keys, &order)?, order.first().is_some_and(|first| first.descending));
                let rows = self.keying(site, 0, &format);
                self.keyed(site, &[rows], Over::STATES, move || {
                    Over::new(&format, descending, &calls, &types, origin.clone())
                })
            }
            Op::Session { keys, gap_us } => {
                let format = site.format(0, keys, &[Order::ascending(keys)])?;
                let rows = self.keying(site, 0, &RowFormat { expiry: None, ..format.clone() });
                self.keyed(site, &[rows], 1, move || Ok(Session::new(&format, &types, gap_us)))
            }
            Op::Delay(moment) | Op::Expire(moment) => {
                let (format, expires) =
                    (site.format(0, 0, &[Order::ascending(moment.column)])?, matches!(site.node.op, Op::Expire(_)));
                let rows = self.keying_with(site, 0, &format, move |format| queueing(format, moment));
                self.keyed(site, &[rows], 1, move || Ok(Timer::new(&format, &types, moment, expires)))
            }
            Op::DropLate(moment) => match site.state(0) {
                Some(state) => self.local(site, 1, move || Ok(DropLate::new(moment, state, origin.clone()))),
                None => site.inputs[0],
            },
            Op::Watermark { from_source } => self.advance(site, from_source)?,
            Op::WatermarkOf { relation } => {
                let name = self.catalog.relation(&relation)?.0.name();
                self.watermark(name)?.unwrap_or_else(|| self.nothing(name))
            }
            Op::Clock { sources } => {
                let ends = self.options.drain && matches!(self.purpose, Purpose::Live);
                let spouts = if ends { self.spouts_of(&sources)? } else { Vec::new() };
                self.local(site, 0, move || Ok(Clock(spouts.clone())))
            }
            Op::Earliest { skips_idle } => {
                let marks = vec![Watermark::default(); site.inputs.len()];
                self.bolt(site.step(site.inputs.clone(), Grouping::All), site.states(1), move || {
                    Ok(Earliest { marks: marks.clone(), skips_idle })
                })
            }
        })
    }

    fn spouts_of(&mut self, sources: &[String]) -> Result<Vec<NodeId>> {
        if !matches!(self.purpose, Purpose::Live) {
            return Ok(self.spouts.values().copied().collect());
        }
        let mut spout = |name: &String| {
            let name = self.catalog.relation(name)?.0.name();
            self.output(name).map(|_| self.spouts.get(name).copied())
        };
        sources.iter().filter_map(|name| spout(name).transpose()).collect()
    }

    fn scan(&mut self, site: &Site<'a>, name: &str) -> Result<NodeId> {
        let (entry, relation) = self.catalog.relation(name)?;
        match (&self.purpose, &entry.layout) {
            (Purpose::Call, Some(layout)) => {
                let scan =
                    Scan { layout: layout.clone(), types: column_types(relation), wanted: site.node.types.clone() };
                Ok(self.local(site, 0, move || Ok(scan.clone())))
            }
            (Purpose::Call, None) if name == system::STATE => {
                let (holders, counts) = (holders(self.catalog, self.options)?, !site.node.types[2].is_null());
                let start = self.bolt(site.step.clone(), vec![None], || Ok(Constant::new(&[], 1)));
                Ok(self.bolt(site.step.helper(start), Vec::new(), move || {
                    let holders = holders.clone();
                    Ok(stateless::each(move |_, out| {
                        out.emit(system::state_rows(&holders, &out.transaction().snapshot, counts)?)
                    }))
                }))
            }
            // Stored rows are always read, since they can be retracted later.
            (_, None) if self.skips_history(site.subject) => Ok(self.nothing(site.subject.name)),
            _ => self.output(entry.name()),
        }
    }

    fn aggregate(&mut self, site: &Site<'a>, aggregate: &plan::Aggregate) -> Result<NodeId> {
        let shown = own_state(site.subject.plan)
            .filter(|(node, _)| *node == site.position)
            .zip(site.subject.entry.and_then(|entry| entry.layout.as_ref()));
        let layout = match shown.filter(|(_, layout)| layout.value.is_some()) {
            Some(((_, own), layout)) => {
                let own = |columns: &[usize]| columns.iter().map(|&column| own[column]).collect();
                Layout { key: own(&layout.key), suffix: own(&layout.suffix), ..layout.clone() }
            }
            None => Layout::weighted(StateId(0), (0..aggregate.keys).collect(), aggregate.keys),
        };
        let inputs = (0..site.inputs.len()).map(|input| site.input_types(input).to_vec()).collect();
        let shape = Shape::new(
            aggregate,
            inputs,
            &site.node.types,
            layout,
            site.node.expiry.first().copied(),
            self.options.functions.clone(),
        );
        let mut parts = Vec::new();
        for input in 0..site.inputs.len() {
            let (shape, origin) = (shape.clone(), site.step.owner.clone());
            parts.push(self.helper(site, input, move || Combine::new(&shape, input, origin.clone())));
        }
        for (number, (call, _)) in shape.collected.iter().enumerate() {
            let shape = shape.clone();
            parts.push(self.helper(site, call.input, move || shape.collector(number)));
        }
        let batches_of = (!aggregate.batches_of.is_empty() && site.subject.entry.is_some())
            .then(|| self.spouts_of(&aggregate.batches_of))
            .transpose()?;
        let (step, origin) = (site.step(parts, Grouping::Fields), site.step.owner.clone());
        Ok(self.bolt(step, site.states(Merge::STATES), move || Merge::new(&shape, origin.clone(), batches_of.clone())))
    }

    fn apply(&mut self, site: &Site, apply: plan::Apply) -> Result<NodeId> {
        let (types, origin, options) = (site.node.types.clone(), site.step.owner.clone(), self.options.clone());
        let name = apply.call.name.clone();
        let shell = match (apply.call.role, self.catalog.get(Kind::Function, &name).map(|it| &it.definition.body)) {
            (Role::Shell, Some(Body::Shell(shell))) => Some(shell.clone()),
            _ => None,
        };
        // Any number of calls may run at once, so they take turns at a few children. A worker has one of its own.
        let shared = shell.as_ref().filter(|_| matches!(self.purpose, Purpose::Call));
        let shared = shared.map(|shell| self.catalog.children.of(&name, shell, options.workers, &options.listener));
        Ok(self.local(site, 0, move || {
            let runner = match (&shared, &shell) {
                (Some(children), _) => Runner::Shell(children.clone()),
                (None, Some(shell)) => Runner::Shell(Children::new(&name, shell, 1, &options.listener)),
                (None, None) if let Code::Table(function) = options.functions.code(&apply.call)? => {
                    Runner::Rust(function)
                }
                (None, None) => return Err(format!("{name}() is not a table function").into()),
            };
            Ok(Apply::new(apply.clone(), runner, types.clone(), origin.clone()))
        }))
    }

    fn join(&mut self, site: &Site, join: plan::Join) -> Result<NodeId> {
        let formats = [site.format(0, join.keys, &[])?, site.format(1, join.keys, &[])?];
        let rows = [0, 1].map(|side| {
            let checked_keys = if join.nulls_match || Join::preserves(join.kind, side) { 0 } else { join.keys };
            self.keying_with(site, side, &formats[side], move |format| format.into_bolt_without_nulls(checked_keys))
        });
        let (types, origin, functions) =
            (site.node.types.clone(), site.step.owner.clone(), self.options.functions.clone());
        Ok(self.keyed(site, &rows, Join::STATES, move || {
            Join::new(&join, [&formats[0], &formats[1]], &types, &functions, origin.clone())
        }))
    }

    fn advance(&mut self, site: &Site, from_source: bool) -> Result<NodeId> {
        let micros = |duration: Duration| i64::try_from(duration.as_micros()).unwrap_or(i64::MAX);
        let (mut timing, mut future_max_us) = (None, i64::MAX);
        if let (Some(feed), Some(&spout), true) =
            (&self.catalog.relation(site.subject.name)?.1.feed, self.spouts.get(site.subject.name), from_source)
        {
            let source = sources::connector(site.subject.name, feed)?;
            let (idle, future) = source
                .map_or((TABLE_IDLE_TIMEOUT, TABLE_FUTURE_MAX), |source| (source.idle_timeout(), source.max_future()));
            timing = Some(SourceTiming { spout, idle_timeout_us: micros(idle), ends_for_good: self.options.drain });
            future_max_us = micros(future);
        }
        // Where the order of arrival matters, as to a primary key or `first`, files must keep their order.
        let relations = self.catalog.entries().filter_map(|entry| entry.definition.relation());
        let is_ordered = relations.flat_map(|relation| &relation.plan.nodes).any(|node| matches!(node.op, Op::Arrival));
        let steered = timing.filter(|_| !is_ordered).map(|timing| timing.spout);
        let greatest = self.helper(site, 0, move || Ok(Greatest::new(future_max_us, steered)));
        Ok(self.bolt(site.step([greatest], Grouping::Global), site.states(2), move || Ok(Advance::new(timing))))
    }
}

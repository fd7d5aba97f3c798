//! GROUP BY, with DISTINCT, FILTER and grouping sets.

use arrow::datatypes::DataType;
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::expr::{GroupingSet, NullTreatment};
use datafusion_expr::utils::{enumerate_grouping_sets, grouping_set_to_exprlist};
use datafusion_expr::{self as df, AggregateUDF, LogicalPlan};

use super::expr::{all_typed, converted, unaliased};
use super::{Columns, Lowerer, Restriction, Stream, Typed, typed};
use crate::functions::{SINGLE, user_aggregate};
use crate::plan::{Aggregate, Binary, Call, Expr, Function, Literal, Op, Order, Role, Traits};
use crate::{Error, Result};

/// One aggregate call, over expressions.
#[derive(Clone)]
pub(super) struct Request {
    pub function: Function,
    pub arguments: Vec<Typed>,
    /// Each with whether it descends, and whether nulls come first.
    pub order: Vec<(Typed, bool, bool)>,
    pub filter: Option<Typed>,
    pub distinct: bool,
    pub result: DataType,
}

impl Request {
    pub fn plain(function: Function, arguments: Vec<Typed>, result: DataType) -> Self {
        Self { function, arguments, order: Vec::new(), filter: None, distinct: false, result }
    }

    pub fn of(udf: &AggregateUDF, arguments: Vec<Typed>, result: DataType) -> Self {
        if let Some(call) = user_aggregate(udf) {
            return Self::plain(Function::User(Box::new(call.clone())), arguments, result);
        }
        let mut request = Self::plain(Function::Recomputed(udf.name().into()), arguments, result);
        let is_plain_number = request
            .arguments
            .first()
            .is_some_and(|(_, of)| of.is_integer() || of.is_floating() || matches!(of, DataType::Decimal128(..)));
        let variance = |sample, root| Function::Variance { sample, root };
        request.function = match udf.name() {
            "count" => Function::Count,

            "sum" if is_plain_number => Function::Sum,
            "avg" if is_plain_number => Function::Avg,
            "var" | "var_sample" | "var_samp" => variance(true, false),
            "var_pop" => variance(false, false),
            "stddev" => variance(true, true),
            "stddev_pop" => variance(false, true),
            name @ ("min" | "max" | "bool_and" | "bool_or") => {
                request.order = vec![(request.arguments[0].clone(), ["max", "bool_or"].contains(&name), false)];
                Function::First { skips_nulls: true }
            }
            "first_value" | "last_value" => Function::First { skips_nulls: false },
            "percentile_disc" => Function::PercentileDisc,
            SINGLE => Function::Single,
            _ => request.function,
        };
        if request.function == Function::Count {
            request
                .arguments
                .retain(|(argument, _)| !matches!(argument, Expr::Literal(value) if value.0.logical_null_count() == 0));
        }
        request
    }

    /// Its columns go into `columns`, which become the operator's input number `input`.
    pub fn place(&self, columns: &mut Columns, input: usize) -> Call {
        let keeps_literals = matches!(self.function, Function::Recomputed(_) | Function::PercentileDisc);
        let arguments = self.arguments.iter().enumerate().map(|(position, argument)| match argument {
            (literal @ Expr::Literal(_), _) if keeps_literals && position > 0 => literal.clone(),
            _ => Expr::Column(columns.position(argument.clone())),
        });
        let arguments = arguments.collect();
        let order = self.order.iter().map(|(by, descending, nulls_first)| Order {
            column: columns.position(by.clone()),
            descending: *descending,
            nulls_first: *nulls_first,
        });
        let order = order.collect();
        Call {
            function: self.function.clone(),
            input,
            arguments,
            order,
            filter: self.filter.clone().map(|filter| columns.position(filter)),
        }
    }

    pub fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        let order = self.order.iter_mut().map(|(by, ..)| by);
        self.arguments.iter_mut().chain(order).chain(&mut self.filter).map(|(expr, _)| expr)
    }
}

/// The call, and whether it needs an order that it was not given: if so, whether that is the reverse of arrival.
fn request(expr: &df::Expr, schema: &DFSchema, result: &DataType) -> Result<(Request, Option<bool>)> {
    let df::Expr::AggregateFunction(call) = unaliased(expr) else {
        return Err(Error::new(format!("{expr} is not an aggregate")));
    };
    let (name, given) = (call.func.name(), &call.params);
    let mut request = Request::of(&call.func, all_typed(&given.args, schema)?, result.clone());
    request.filter = given.filter.as_ref().map(|filter| typed(filter, schema)).transpose()?;
    request.distinct |= given.distinct && !matches!(request.function, Function::First { .. });
    let reversed = name == "last_value";
    let user = user_aggregate(&call.func).filter(|user| user.role != Role::Combiner);
    if let Some(user) = user.filter(|_| given.distinct || !given.order_by.is_empty()) {
        let message = format!("{}() takes rows in their order of arrival, so not DISTINCT or ORDER BY", user.name);
        return Err(Error::new(message).about(&user.name));
    }
    let is_ordered = request.order.is_empty()
        && matches!(request.function, Function::First { .. } | Function::Recomputed(_) | Function::PercentileDisc);
    if is_ordered {
        let by =
            |sort: &df::SortExpr| Ok((typed(&sort.expr, schema)?, sort.asc == reversed, sort.nulls_first != reversed));
        request.order = given.order_by.iter().map(by).collect::<Result<_>>()?;
    }
    if given.null_treatment == Some(NullTreatment::IgnoreNulls) {
        let present = request.arguments[0].0.clone().not_null();
        request.filter = Some((
            request.filter.into_iter().fold(present, |present, (own, _)| own.binary(Binary::And, present)),
            DataType::Boolean,
        ));
    }
    let follows_arrival = request.order.is_empty()
        && !request.distinct
        && (user.is_some() || ["first_value", "last_value", "array_agg", "string_agg"].contains(&name));
    Ok((request, follows_arrival.then_some(reversed)))
}

impl Lowerer<'_> {
    pub(super) fn aggregate(
        &mut self,
        plan: &df::Aggregate,
        types: Vec<DataType>,
        within: Option<Restriction>,
    ) -> Result<Stream> {
        let schema = plan.input.schema();
        let results = &types[types.len() - plan.aggr_expr.len()..];
        let requests = plan.aggr_expr.iter().zip(results).map(|(expr, result)| request(expr, schema, result));
        let (mut requests, unordered): (Vec<Request>, Vec<Option<bool>>) = requests.collect::<Result<_>>()?;
        let has_sets = matches!(plan.group_expr.first(), Some(df::Expr::GroupingSet(_)));
        if !has_sets
            && unordered.iter().all(Option::is_none)
            && let Some(by_panes) =
                self.aggregate_by_panes(&plan.input, all_typed(&plan.group_expr, schema)?, &requests)?
        {
            return Ok(by_panes);
        }
        let mut input = self.lower_within(&plan.input, within)?;
        let has_arrival = unordered.iter().any(Option::is_some)
            && input.traits.append_only
            && (self.is_stream() || input.traits.sources.is_empty());
        if has_arrival {
            input = self.with_arrival(&input);
        }
        for (request, reversed) in requests.iter_mut().zip(unordered) {
            // Stored rows have no order of arrival, so their values' order stands in for it.
            let by = if has_arrival { input.columns().pop() } else { request.arguments.first().cloned() };
            request.order.extend(by.zip(reversed).map(|(by, reversed)| (by, reversed, reversed)));
        }
        match has_sets {
            true => self.grouping_sets(&input, plan, &requests, &types),
            false => self.group(&input, all_typed(&plan.group_expr, schema)?, &requests, false),
        }
    }

    pub(super) fn distinct(&mut self, input: &Stream, keys: Vec<Typed>) -> Result<Stream> {
        self.group(input, keys, &[], false)
    }

    /// Gives the keys, then the results.
    pub(super) fn group(
        &mut self,
        input: &Stream,
        keys: Vec<Typed>,
        requests: &[Request],
        partial: bool,
    ) -> Result<Stream> {
        let is_computed = |(key, _): &Typed| matches!(key, Expr::Call(..));
        if requests.iter().any(|request| request.distinct) && keys.iter().any(is_computed) {
            // Every DISTINCT's input has the keys, which are better computed once.
            let keyed = self.extend(input, keys)?;
            return self.group(&keyed, keyed.columns().split_off(input.types.len()), requests, partial);
        }
        let key_count = keys.len();
        let mut base = Columns(keys.clone());
        let mut branches: Vec<Stream> = Vec::new();
        let mut calls = Vec::new();
        for request in requests {
            if !request.distinct {
                calls.push(request.place(&mut base, 0));
                continue;
            }
            // Each DISTINCT has its own input, spread by value, so that even one hot group uses every worker.
            let mut columns = Columns(keys.clone());
            let mut call = Request { filter: None, ..request.clone() }.place(&mut columns, 0);
            let picked = self.filter(input, request.filter.iter().map(|(filter, _)| filter.clone()).collect())?;
            let branch = self.distinct(&picked, columns.0)?;
            call.input = 1 + branches.iter().position(|known| known.node == branch.node).unwrap_or(branches.len());
            if call.input > branches.len() {
                branches.push(branch);
            }
            calls.push(call);
        }
        let base = self.project(input, base.0)?;
        let inputs: Vec<&Stream> = [&base].into_iter().chain(&branches).collect();
        let mut traits =
            Traits { unique: (!partial).then(|| (0..key_count).collect()), ..base.traits.keyed(key_count) };
        traits.append_only = partial || (base.traits.append_only && calls.is_empty() && key_count > 0);
        let expiry =
            base.traits.sealed(key_count).filter(|_| !partial).map(|(moment, mark)| (vec![moment; inputs.len()], mark));
        for call in &calls {
            let Function::User(user) = &call.function else { continue };
            self.require_append_only(&base, &format!("{}()", user.name))?;
            if user.role == Role::Aggregator && self.follows_time() && !base.per_batch && expiry.is_none() {
                let error =
                    Error::new(format!("{}() is an aggregator, which works within a batch or a window", user.name));
                return Err(error.about(&user.name).hint("use aggregate(…), or make it a combiner or a reducer"));
            }
        }
        let aggregate = Aggregate {
            keys: key_count,
            emits_touched: self.emits_touched && !calls.is_empty(),
            append_only: base.traits.append_only,
            partial,
            batches_of: if base.per_batch && key_count == 0 {
                base.traits.sources.iter().cloned().collect()
            } else {
                Vec::new()
            },
            calls,
        };
        let types =
            keys.into_iter().map(|(_, of)| of).chain(requests.iter().map(|request| request.result.clone())).collect();
        Ok(self.add_timed(Op::Aggregate(aggregate), &inputs, types, traits, expiry))
    }

    /// Each set is its own aggregate, since the empty one has a row even for no input.
    fn grouping_sets(
        &mut self,
        input: &Stream,
        plan: &df::Aggregate,
        requests: &[Request],
        types: &[DataType],
    ) -> Result<Stream> {
        let all_keys = grouping_set_to_exprlist(&plan.group_expr)?;
        // DataFusion spells out a ROLLUP or CUBE only to cross it with something, so it gets the one empty set.
        let neutral = df::Expr::GroupingSet(GroupingSet::GroupingSets(vec![Vec::new()]));
        let sets = match &enumerate_grouping_sets([plan.group_expr.as_slice(), &[neutral]].concat())?[..] {
            [df::Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => sets.clone(),
            _ => return Err(Error::new("these grouping sets cannot be listed")),
        };
        let (mut masks, mut branches) = (Vec::new(), Vec::new());
        for set in sets {
            let present: Vec<df::Expr> =
                all_keys.iter().filter(|key| set.contains(key)).map(|&key| key.clone()).collect();
            let grouped = self.group(input, all_typed(&present, plan.input.schema())?, requests, false)?;
            // DataFusion's id: a bit for each absent key, under the number of times that the set came before.
            let mask = all_keys.iter().fold(0u64, |mask, key| mask << 1 | u64::from(!set.contains(key)));
            let id = (masks.iter().filter(|&&earlier| earlier == mask).count() as u64) << all_keys.len() | mask;
            masks.push(mask);
            let key = |(key, of): (&&df::Expr, &DataType)| match present.iter().position(|own| own == *key) {
                Some(position) => grouped.column(position),
                None => (Expr::null(of), of.clone()),
            };
            let id = converted(
                (Expr::Literal(Literal(ScalarValue::from(id).to_array()?)), DataType::UInt64),
                &types[all_keys.len()],
            );
            let columns =
                all_keys.iter().zip(types).map(key).chain([id]).chain(grouped.columns().split_off(present.len()));
            branches.push(self.project(&grouped, columns.collect())?);
        }
        self.union(branches, types)
    }
}

/// What lies under the nodes that only rename or pick columns, and where each of the plan's columns is in it.
pub(super) fn beneath_renaming(plan: &LogicalPlan) -> (&LogicalPlan, Vec<usize>) {
    let own = || (plan, (0..plan.schema().fields().len()).collect());
    match plan {
        LogicalPlan::SubqueryAlias(alias) => beneath_renaming(&alias.input),
        LogicalPlan::Projection(projection) => {
            let (inner, origins) = beneath_renaming(&projection.input);
            let origin = |expr| Some(origins[super::expr::as_column(expr, projection.input.schema())?]);
            projection.expr.iter().map(origin).collect::<Option<_>>().map_or_else(own, |origins| (inner, origins))
        }
        _ => own(),
    }
}

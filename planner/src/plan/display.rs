//! Plans as EXPLAIN shows them.

use std::fmt::Display;

use arrow::datatypes::DataType;

use super::{Binary, Call, Expr, Func, Function, Join, JoinKind, Node, Op, Order, Plan, Rank, WindowCall};
use crate::type_name;

/// A computed column that was given no name goes by its expression, up to this long.
const NAME_CHARS_MAX: usize = 40;

fn joined<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// `words` and then `rest`, or nothing if there is no rest.
fn clause(words: &str, rest: String) -> String {
    if rest.is_empty() { rest } else { format!(" {words} {rest}") }
}

impl Expr {
    fn text(&self, names: &[String]) -> String {
        let (func, operands) = match self {
            Self::Column(column) => return names[*column].clone(),
            Self::Literal(literal) if matches!(literal.0.data_type(), DataType::Interval(_)) => {
                return format!("INTERVAL '{}'", literal.to_string().replace(".000000000", ""));
            }
            Self::Literal(literal) => return literal.to_string(),
            Self::Argument(position, _) => return format!("${}", position + 1),
            Self::Now => return "now()".into(),
            Self::Call(func, operands) => (func, operands),
        };
        let plain = |operands: &[Self]| joined(operands.iter().map(|operand| operand.text(names)), ", ");
        let between =
            |symbol: &dyn Display| joined(operands.iter().map(|it| it.operand(names)), &format!(" {symbol} "));
        let first = || operands[0].operand(names);
        match (func, operands.as_slice()) {
            (Func::Binary(operator), _) => between(&operator.operator()),
            (Func::Named(symbol), _) if self.is_infix() => between(symbol),
            (Func::Named(name), _) => format!("{name}({})", plain(operands)),
            (Func::User(call), _) => format!("{}({})", call.name, plain(operands)),
            (Func::Not, [Self::Call(Func::IsNull, tested)]) => format!("{} IS NOT NULL", tested[0].operand(names)),
            (Func::Not, _) => format!("NOT {}", first()),
            (Func::IsNull, _) => format!("{} IS NULL", first()),
            (Func::Case, _) => {
                let arm = |arm: &[Self]| match arm {
                    [condition, result] => format!("WHEN {} THEN {}", condition.text(names), result.text(names)),
                    otherwise => format!("ELSE {}", plain(otherwise)),
                };
                format!("CASE {} END", joined(operands.chunks(2).map(arm), " "))
            }
            (Func::Cast(to) | Func::TryCast(to), _) => format!("{}::{}", first(), type_name(to)),
            (Func::In, _) => format!("{} IN ({})", first(), plain(&operands[1..])),
            (Func::Like { ignores_case }, _) => between(if *ignores_case { &"ILIKE" } else { &"LIKE" }),
        }
    }

    fn is_infix(&self) -> bool {
        match self {
            Self::Call(Func::Named(name), _) => !name.starts_with(char::is_alphabetic),
            Self::Call(func, _) => !matches!(func, Func::Case | Func::Cast(_) | Func::TryCast(_) | Func::User(_)),
            _ => false,
        }
    }

    fn operand(&self, names: &[String]) -> String {
        if self.is_infix() { format!("({})", self.text(names)) } else { self.text(names) }
    }

    fn conjunct(&self, names: &[String]) -> String {
        if matches!(self, Self::Call(Func::Binary(Binary::Or), _)) { self.operand(names) } else { self.text(names) }
    }
}

fn in_order(order: &[Order], names: &[String]) -> String {
    let text = |order: &Order| format!("{}{}", names[order.column], if order.descending { " DESC" } else { "" });
    clause("in order of", joined(order.iter().map(text), ", "))
}

impl Call {
    fn text(&self, names: &[String]) -> String {
        let name =
            match (&self.function, self.order.as_slice()) {
                (Function::First { .. }, [only]) if self.arguments == [Expr::Column(only.column)] => {
                    if only.descending { "max" } else { "min" }
                }
                (Function::First { .. }, _) => "first",
                (Function::Variance { root, .. }, _) => {
                    if *root {
                        "stddev"
                    } else {
                        "variance"
                    }
                }
                (Function::Count, _) => "count",
                (Function::Sum, _) => "sum",
                (Function::Avg, _) => "avg",
                (Function::Single, _) => "first_two",
                (Function::PercentileDisc, _) => "percentile_disc",
                (Function::Recomputed(name), _) => name,
                (Function::User(call), _) => &call.name,
            };
        let distinct = if self.input > 0 { "DISTINCT " } else { "" };
        let filter = clause("FILTER", joined(self.filter.map(|filter| format!("({})", names[filter])), ""));
        format!("{name}({distinct}{}){filter}", joined(self.arguments.iter().map(|it| it.text(names)), ", "))
    }
}

impl WindowCall {
    fn text(&self, names: &[String]) -> String {
        match *self {
            Self::Rank(Rank::RowNumber) => "row_number()".into(),
            Self::Rank(Rank::Gapped) => "rank()".into(),
            Self::Rank(Rank::Dense) => "dense_rank()".into(),
            Self::PercentRank => "percent_rank()".into(),
            Self::CumeDist => "cume_dist()".into(),
            Self::Ntile(tiles) => format!("ntile({tiles})"),
            Self::Shift { value, offset, .. } => {
                format!("{}({}, {})", if offset > 0 { "lead" } else { "lag" }, names[value], offset.abs())
            }
            Self::Nth { value, nth: 1, .. } => format!("first_value({})", names[value]),
            Self::Nth { value, nth: -1, .. } => format!("last_value({})", names[value]),
            Self::Nth { value, nth, .. } => format!("nth_value({}, {nth})", names[value]),
            Self::Aggregate { ref call, .. } => call.text(names),
        }
    }
}

impl Join {
    fn text(&self, left: &[String], right: &[String]) -> String {
        let qualified = |side: &str, own: &[String], other: &[String]| -> Vec<String> {
            own.iter().map(|name| if other.contains(name) { format!("{side}.{name}") } else { name.clone() }).collect()
        };
        let both = [qualified("left", left, right), qualified("right", right, left)].concat();
        let equals = if self.nulls_match { "IS NOT DISTINCT FROM" } else { "=" };
        let keys = (0..self.keys).map(|key| format!("{} {equals} {}", both[key], both[left.len() + key]));
        let on = joined(keys.chain(self.conditions.iter().map(|condition| condition.conjunct(&both))), " AND ");
        let kind = match self.kind {
            JoinKind::Inner if on.is_empty() => "cross",
            JoinKind::Inner => "inner",
            JoinKind::Left => "left",
            JoinKind::Full => "full",
            JoinKind::Mark => "mark",
        };
        format!("{kind} {}join{}", if self.looks_up { "look-up " } else { "" }, clause("on", on))
    }
}

impl Plan {
    /// A line that says what each node does. `columns_of` names a relation's columns; `None` is the plan's own input.
    pub fn describe(&self, columns_of: impl Fn(Option<&str>) -> Vec<String>) -> Vec<String> {
        let mut names: Vec<Vec<String>> = Vec::new();
        let mut lines = Vec::new();
        for node in &self.nodes {
            let inputs: Vec<&[String]> = node.inputs.iter().map(|&input| names[input].as_slice()).collect();
            let (line, mut own) = node.describe(&inputs, &columns_of);
            for name in own.iter_mut().filter(|name| name.chars().count() > NAME_CHARS_MAX) {
                *name = name.chars().take(NAME_CHARS_MAX - 1).chain(['…']).collect();
            }
            own.resize(node.types.len(), "value".into());
            lines.push(line);
            names.push(own);
        }
        lines
    }
}

impl Node {
    /// The columns from `start` on, which the node computes as `texts`: a list of those in use, and all their names.
    fn computed(&self, start: usize, texts: impl IntoIterator<Item = String>) -> (String, Vec<String>) {
        let (mut listed, mut names) = (Vec::new(), Vec::new());
        for (text, column) in texts.into_iter().zip(start..) {
            let label = self.labels.0.get(&column).filter(|label| **label != text);
            if !self.types[column].is_null() {
                listed.push(format!("{text}{}", clause("AS", label.cloned().unwrap_or_default())));
            }
            names.push(label.cloned().unwrap_or(text));
        }
        listed.dedup();
        (listed.join(", "), names)
    }

    /// The node's line, and its columns' names.
    fn describe(
        &self,
        inputs: &[&[String]],
        columns_of: &impl Fn(Option<&str>) -> Vec<String>,
    ) -> (String, Vec<String>) {
        let first = inputs.first().copied().unwrap_or_default();
        let plus = |more: &[String]| [first, more].concat();
        let same = |line: String| (line, first.to_vec());
        let live = |names: &[String]| {
            let live = names.iter().zip(&self.types).filter(|(_, of)| !of.is_null()).map(|(name, _)| name.as_str());
            Some(joined(live, ", ")).filter(|listed| !listed.is_empty()).unwrap_or("no columns".into())
        };
        let by = |keys: usize| clause("by", first[..keys].join(", "));
        let picked = |columns: &[usize]| joined(columns.iter().map(|&column| &first[column]), ", ");
        match &self.op {
            Op::Input => (format!("read {}", live(&columns_of(None))), columns_of(None)),
            Op::Scan { relation } => {
                (format!("scan {relation}({})", live(&columns_of(Some(relation)))), columns_of(Some(relation)))
            }
            Op::Constant { rows, columns } => (
                format!("{rows} constant row{}", if *rows == 1 { "" } else { "s" }),
                self.computed(0, (1..=columns.len()).map(|number| format!("column{number}"))).1,
            ),
            Op::Project(exprs) => {
                let (listed, names) = self.computed(0, exprs.iter().map(|expr| expr.text(first)));
                (if listed.is_empty() { "drop every column".into() } else { format!("project {listed}") }, names)
            }
            Op::Filter(conditions) => same(format!(
                "filter {}",
                joined(conditions.iter().map(|condition| condition.conjunct(first)), " AND ")
            )),
            Op::Unnest { lists, .. } => {
                let (mut listed, mut names) = (Vec::new(), first.to_vec());
                for &list in lists {
                    let label = self.labels.0.get(&list).filter(|label| **label != first[list]);
                    listed.push(format!("{}{}", first[list], clause("AS", label.cloned().unwrap_or_default())));
                    names[list] = label.unwrap_or(&first[list]).clone();
                }
                (format!("unnest {}", listed.join(", ")), names)
            }
            Op::Apply(apply) => {
                let declared = apply.call.outputs.iter().map(|output| output.name.as_str()).chain(["ordinality"]);
                let name = |(column, own): (usize, &str)| self.labels.0.get(&column).map_or(own, |it| it).to_string();
                let names: Vec<String> = (first.len()..self.types.len()).zip(declared).map(name).collect();
                let call = format!("apply {}({})", apply.call.name, picked(&apply.arguments));
                (call + &clause("AS", names.join(", ")), plus(&names))
            }
            Op::Union => same("union".into()),
            Op::Inserts => same("keep new values".into()),
            Op::Peek => same("peek".into()),
            Op::Arrival => ("note the order of arrival".into(), plus(&["arrival".into()])),
            Op::Ordinal => ("number the rows".into(), [&first[..first.len() - 1], &["number".into()]].concat()),
            Op::Upsert { key } => same(format!("upsert by {}", picked(key))),
            Op::Aggregate(aggregate) => {
                let (keys, calls) = (aggregate.keys, aggregate.calls.iter().map(|call| call.text(inputs[call.input])));
                let (listed, names) = self.computed(keys, calls);
                let line = match aggregate.calls.is_empty() {
                    true => format!("distinct {}", live(&first[..keys])),
                    false => {
                        format!(
                            "{} {listed}{}",
                            if aggregate.partial { "pre-aggregate" } else { "aggregate" },
                            by(keys)
                        )
                    }
                };
                (line, [&first[..keys], &names].concat())
            }
            Op::Join(join) if join.kind == JoinKind::Mark => (join.text(first, inputs[1]), plus(&["matched".into()])),
            Op::Join(join) => (join.text(first, inputs[1]), plus(inputs[1])),
            Op::Lookup { relation, keys, columns, keeps_unmatched, .. } => {
                let theirs = columns_of(Some(relation));
                let key = |(&column, &key): (&usize, &usize)| match theirs[column] == first[key] {
                    true => first[key].clone(),
                    false => format!("{} = {}", theirs[column], first[key]),
                };
                let line = match joined(columns.iter().zip(keys).map(key), ", ") {
                    keys if keys.is_empty() => format!("look up the one row of {relation}"),
                    keys => format!("look up {relation} by {keys}"),
                };
                (line + if *keeps_unmatched { ", or else NULLs" } else { "" }, plus(&theirs))
            }
            Op::AsOf { keys, .. } => (format!("as-of join{} at {}", by(*keys), first[*keys]), plus(inputs[1])),
            Op::TopN { keys, order, skip, limit, .. } => {
                let rows = match (skip, *limit) {
                    (0, u64::MAX) => "rank all rows".into(),
                    (0, limit) => format!("top {limit}"),
                    (skip, u64::MAX) => format!("all but the top {skip}"),
                    (skip, limit) => format!("rows {} to {limit}", skip.saturating_add(1)),
                };
                (format!("{rows}{}{}", by(*keys), in_order(order, first)), plus(&["rank".into()]))
            }
            Op::Over { keys, order, calls } => {
                let (listed, names) = self.computed(first.len(), calls.iter().map(|call| call.text(first)));
                (format!("compute {listed}{}{}", by(*keys), in_order(order, first)), plus(&names))
            }
            Op::Session { keys, .. } => {
                (format!("sessions{}", by(*keys)), plus(&["window_start".into(), "window_end".into()]))
            }
            Op::DropLate(moment) => same(format!("reject rows late for {}", first[moment.column])),
            Op::Delay(moment) => same(format!("hold rows until {} is due", first[moment.column])),
            Op::Expire(moment) => same(format!("retract rows once {} is too old", first[moment.column])),
            Op::Watermark { .. } => (format!("watermark {}", first[0]), Vec::new()),
            Op::WatermarkOf { relation } => (format!("watermark of {relation}"), Vec::new()),
            Op::Clock { .. } => ("clock".into(), Vec::new()),
            Op::Earliest { .. } => ("earliest watermark".into(), Vec::new()),
        }
    }
}

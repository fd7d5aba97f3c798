//! Plans as EXPLAIN shows them.

use std::fmt::{self, Display};

use super::{Call, Expr, Func, Function, Join, Node, Op, Order, Plan, WindowCall};
use crate::type_name;

fn joined<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// The name of a computed column is its expression, up to this long.
const NAME_CHARS_MAX: usize = 40;

impl Expr {
    fn text(&self, names: &[String]) -> String {
        let (func, operands) = match self {
            Self::Column(column) => return names[*column].clone(),
            Self::Literal(literal) => return literal.to_string(),
            Self::Argument(position, _) => return format!("${}", position + 1),
            Self::Now => return "now()".into(),
            Self::Call(func, operands) => (func, operands),
        };
        let texts: Vec<String> = operands.iter().map(|operand| operand.text(names)).collect();
        match func {
            Func::Binary(operator) => format!("({})", texts.join(&format!(" {} ", operator.operator()))),
            Func::Named(symbol) if !symbol.starts_with(char::is_alphabetic) => {
                format!("({})", texts.join(&format!(" {symbol} ")))
            }
            Func::Named(name) => format!("{name}({})", texts.join(", ")),
            Func::Not => format!("NOT {}", texts[0]),
            Func::IsNull => format!("{} IS NULL", texts[0]),
            Func::Case => format!("case({})", texts.join(", ")),
            Func::Cast(to) | Func::TryCast(to) => format!("{}::{}", texts[0], type_name(to)),
            Func::In => format!("{} IN ({})", texts[0], texts[1..].join(", ")),
            Func::Like { ignores_case } => texts.join(if *ignores_case { " ILIKE " } else { " LIKE " }),
        }
    }
}

fn order_text(order: &[Order], names: &[String]) -> String {
    joined(
        order.iter().map(|order| format!("{}{}", names[order.column], if order.descending { " DESC" } else { "" })),
        ", ",
    )
}

impl Call {
    fn text(&self, names: &[String]) -> String {
        let name = match (&self.function, self.order.as_slice()) {
            (Function::First { .. }, [only]) if self.arguments == [Expr::Column(only.column)] => {
                if only.descending { "max" } else { "min" }.into()
            }
            (Function::First { .. }, _) => "first".into(),
            (Function::Variance { root, .. }, _) => if *root { "stddev" } else { "variance" }.into(),
            (Function::Recomputed(name), _) => name.clone(),
            (other, _) => format!("{other:?}").to_lowercase(),
        };
        let filter = self.filter.map_or(String::new(), |filter| format!(" FILTER {}", names[filter]));
        format!("{name}({}){filter}", joined(self.arguments.iter().map(|argument| argument.text(names)), ", "))
    }
}

impl Plan {
    /// A line that says what each node does. `columns_of` names a relation's columns; `None` is the plan's own input.
    pub fn describe(&self, columns_of: impl Fn(Option<&str>) -> Vec<String>) -> Vec<String> {
        let mut names: Vec<Vec<String>> = Vec::new();
        let mut lines = Vec::new();
        for node in &self.nodes {
            let inputs: Vec<&[String]> = node.inputs.iter().map(|&input| names[input].as_slice()).collect();
            let (line, mut own) = describe(node, &inputs, &columns_of);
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

/// The node's line, and its columns' names.
fn describe(
    node: &Node,
    inputs: &[&[String]],
    columns_of: &impl Fn(Option<&str>) -> Vec<String>,
) -> (String, Vec<String>) {
    let first = inputs.first().copied().unwrap_or_default();
    let plus = |more: &[String]| [first, more].concat();
    let same = |line: String| (line, first.to_vec());
    let live = |names: &[String]| {
        joined(names.iter().zip(&node.types).filter(|(_, kind)| !kind.is_null()).map(|(name, _)| name), ", ")
    };
    let by = |keys: usize| if keys == 0 { String::new() } else { format!(" by {}", first[..keys].join(", ")) };
    let picked = |columns: &[usize], names: &[String]| joined(columns.iter().map(|&column| &names[column]), ", ");
    match &node.op {
        Op::Input => (format!("read {}", live(&columns_of(None))), columns_of(None)),
        Op::Scan { relation } => {
            (format!("scan {relation}({})", live(&columns_of(Some(relation)))), columns_of(Some(relation)))
        }
        Op::Constant { rows, .. } => (format!("{rows} constant row{}", if *rows == 1 { "" } else { "s" }), Vec::new()),
        Op::Project(exprs) => {
            let names: Vec<String> = exprs.iter().map(|expr| expr.text(first)).collect();
            (format!("project {}", live(&names)), names)
        }
        Op::Filter(conditions) => {
            same(format!("filter {}", joined(conditions.iter().map(|condition| condition.text(first)), " AND ")))
        }
        Op::Unnest { lists, .. } => same(format!("unnest {}", picked(lists, first))),
        Op::Union => same("union".into()),
        Op::Inserts => same("keep new values".into()),
        Op::Peek => same("peek".into()),
        Op::Arrival => ("note the order of arrival".into(), plus(&["arrival".into()])),
        Op::Ordinal => same("number the rows".into()),
        Op::Upsert { key } => same(format!("upsert by {}", picked(key, first))),
        Op::Aggregate(aggregate) => {
            let calls: Vec<String> = aggregate.calls.iter().map(|call| call.text(inputs[call.input])).collect();
            let what = if calls.is_empty() { "distinct".into() } else { format!("aggregate {}", calls.join(", ")) };
            (what + &by(aggregate.keys), [&first[..aggregate.keys], &calls].concat())
        }
        Op::Join(join) => (JoinText { join, left: first, right: inputs[1] }.to_string(), plus(inputs[1])),
        Op::Lookup { relation, keys, columns, .. } => {
            let theirs = columns_of(Some(relation));
            (format!("look up {relation}({}) with {}", picked(columns, &theirs), picked(keys, first)), plus(&theirs))
        }
        Op::AsOf { keys, .. } => (format!("as-of join{} at {}", by(*keys), first[*keys]), plus(inputs[1])),
        Op::TopN { keys, order, limit, .. } => {
            (format!("top {limit}{} in order of ({})", by(*keys), order_text(order, first)), plus(&["rank".into()]))
        }
        Op::Over { keys, order, calls } => {
            let name = |call: &WindowCall| match call {
                WindowCall::Aggregate { call, .. } => call.text(first),
                WindowCall::Shift { value, offset, .. } => {
                    format!("{}({})", if *offset > 0 { "lead" } else { "lag" }, first[*value])
                }
                WindowCall::Nth { value, .. } => format!("nth_value({})", first[*value]),
                _ => "rank".into(),
            };
            let calls: Vec<String> = calls.iter().map(name).collect();
            (
                format!("over{} in order of ({}): {}", by(*keys), order_text(order, first), calls.join(", ")),
                plus(&calls),
            )
        }
        Op::Session { keys, .. } => {
            (format!("sessions{}", by(*keys)), plus(&["window_start".into(), "window_end".into()]))
        }
        Op::DropLate(moment) => same(format!("reject rows late for {}", first[moment.column])),
        Op::Delay(moment) => same(format!("hold rows until {}", first[moment.column])),
        Op::Expire(moment) => same(format!("retract rows at {}", first[moment.column])),
        Op::Watermark { .. } => (format!("watermark {}", first[0]), Vec::new()),
        Op::WatermarkOf { relation } => (format!("watermark of {relation}"), Vec::new()),
        Op::Clock { .. } => ("clock".into(), Vec::new()),
        Op::Earliest { .. } => ("earliest watermark".into(), Vec::new()),
    }
}

struct JoinText<'a> {
    join: &'a Join,
    left: &'a [String],
    right: &'a [String],
}

impl Display for JoinText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { join, left, right } = self;
        write!(f, "{} {}join", format!("{:?}", join.kind).to_lowercase(), if join.looks_up { "look-up " } else { "" })?;
        let both = [*left, *right].concat();
        let keys = (0..join.keys).map(|key| format!("{} = {}", left[key], right[key]));
        match joined(keys.chain(join.conditions.iter().map(|condition| condition.text(&both))), " AND ") {
            conditions if conditions.is_empty() => Ok(()),
            conditions => write!(f, " on {conditions}"),
        }
    }
}

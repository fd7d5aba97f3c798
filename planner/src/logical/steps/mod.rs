//! Binds a pipeline's steps, with Trident's meanings, to the same plan that SQL becomes.

mod batch;
mod fields;
mod state;

use arrow::datatypes::Field;
use datafusion_common::ScalarValue;
use datafusion_expr::expr::Placeholder;
use datafusion_expr::{Expr, LogicalPlan, LogicalPlanBuilder as Builder};
use sqlparser::ast::{self, Spanned};
use sqlparser::tokenizer::{Span, Token};

use super::optimize::fold;
use super::{Binder, Marker, MarkerKind};
use crate::functions::user_call;
use crate::plan::Role;
use crate::script::{Cursor, Pipeline, Step};
use crate::{Error, Result};

type Bind = fn(&mut Flow, &mut Cursor) -> Result<()>;

const STEPS: [(&str, Bind); 27] = [
    ("each", fields::each),
    ("filter", fields::filter),
    ("map", fields::map),
    ("flatMap", fields::flat_map),
    ("project", fields::map),
    ("peek", |flow, _| flow.mark(MarkerKind::Peek)),
    ("groupBy", fields::group_by),
    ("persistentAggregate", state::persistent_aggregate),
    ("persist", state::persist),
    ("stateQuery", state::state_query),
    ("newValuesStream", |flow, _| flow.mark(MarkerKind::NewValues)),
    ("aggregate", batch::aggregate),
    ("partitionAggregate", batch::aggregate),
    ("minBy", |flow, arguments| batch::extreme(flow, arguments, true)),
    ("maxBy", |flow, arguments| batch::extreme(flow, arguments, false)),
    ("firstN", batch::first_n),
    ("join", batch::join),
    ("merge", batch::merge),
    ("tumblingWindow", |flow, arguments| batch::window(flow, arguments, 1)),
    ("slidingWindow", |flow, arguments| batch::window(flow, arguments, 2)),
    // The planner places every operator by its keys, so these can change no result. They are only checked.
    ("shuffle", |_, _| Ok(())),
    ("broadcast", |_, _| Ok(())),
    ("global", |_, _| Ok(())),
    ("batchGlobal", |_, _| Ok(())),
    ("partitionBy", |flow, arguments| flow.exprs(arguments).map(drop)),
    ("parallelismHint", |flow, arguments| flow.count(arguments).map(drop)),
    ("name", |flow, arguments| flow.expr(arguments).and_then(fold).map(drop)),
];

/// Whether a pipeline defines state, and not just a named stream.
pub(crate) fn keeps_state(pipeline: &Pipeline) -> bool {
    let mut steps = pipeline.steps.iter().rev().map(|step| step.name.as_str());
    steps.find(|name| !["parallelismhint", "name"].contains(name)).is_some_and(|last| last.starts_with("persist"))
}

/// A pipeline as far as it has been bound.
struct Flow<'a> {
    binder: &'a Binder<'a>,
    plan: LogicalPlan,
    /// From a `groupBy` that no step has used yet.
    groups: Vec<Expr>,
    /// From a window step that no aggregate has used yet: the columns that tell its windows apart, its end last.
    window: Vec<Expr>,
    /// The batch is one request, and not a txid.
    is_request: bool,
}

impl Binder<'_> {
    pub fn pipeline(&self, pipeline: &Pipeline) -> Result<LogicalPlan> {
        let plan = match &pipeline.input {
            Some((name, span)) => self.scan(name).map_err(|error| error.at(*span))?,
            None => {
                let args = Placeholder::new_with_field("$1".into(), self.parameters.iter().flatten().next().cloned());
                Builder::empty(true).project([Expr::Placeholder(args).alias("args")])?.build()?
            }
        };
        let mut flow =
            Flow { binder: self, plan, groups: Vec::new(), window: Vec::new(), is_request: pipeline.input.is_none() };
        for step in &pipeline.steps {
            flow.step(step).map_err(|error| error.at(step.span))?;
        }
        match pipeline.steps.last() {
            Some(last) if !flow.window.is_empty() || last.name == "groupby" => {
                Err(Error::new("a pipeline cannot end here")
                    .at(last.span)
                    .hint("add aggregate(…) or persistentAggregate(…)"))
            }
            _ => Ok(flow.plan),
        }
    }
}

impl Flow<'_> {
    fn step(&mut self, step: &Step) -> Result<()> {
        let found = STEPS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&step.name));
        let (_, bind) = found.ok_or_else(|| Error::unknown("step", &step.name, STEPS.map(|(name, _)| name)))?;
        let mut arguments = Cursor::new(&step.arguments, step.span)?;
        let in_arguments = |error: Error| {
            let is_subject = |token: &&sqlparser::tokenizer::TokenWithSpan| {
                Some(token.token.to_string().to_lowercase().as_str()) == error.subject()
            };
            let span = step.arguments.iter().find(is_subject).map_or(Span::empty(), |token| token.span);
            error.at(span)
        };
        bind(self, &mut arguments).and_then(|()| arguments.expect_end()).map_err(in_arguments)
    }

    fn then(&mut self, build: impl FnOnce(Builder) -> datafusion_common::Result<Builder>) -> Result<()> {
        self.plan = build(Builder::from(std::mem::take(&mut self.plan)))?.build()?;
        Ok(())
    }

    fn mark(&mut self, kind: MarkerKind) -> Result<()> {
        self.plan = Marker::plain(kind, std::mem::take(&mut self.plan))?;
        Ok(())
    }

    fn fields(&self) -> Vec<Expr> {
        self.plan.schema().columns().into_iter().map(Expr::Column).collect()
    }

    /// A stream's fields have unique names.
    fn check_new(&self, name: &str) -> Result<()> {
        match self.plan.schema().has_column_with_unqualified_name(name) {
            true => Err(Error::new(format!("the stream already has a field \"{name}\""))
                .about(name)
                .hint("give it another name with AS")),
            false => Ok(()),
        }
    }

    fn expr(&self, arguments: &mut Cursor) -> Result<Expr> {
        self.binder.expr(arguments.expr()?, self.plan.schema())
    }

    fn exprs(&self, arguments: &mut Cursor) -> Result<Vec<Expr>> {
        if arguments.is_done() { Ok(Vec::new()) } else { arguments.separated(|arguments| self.expr(arguments)) }
    }

    /// `expr [AS name | AS (name, …)], …`
    fn items(&self, arguments: &mut Cursor) -> Result<Vec<Item>> {
        arguments.separated(|arguments| {
            let syntax = arguments.expr()?;
            let (span, implied) = (syntax.span(), implied_name(&syntax));
            let names = arguments.words("AS").then(|| names(arguments)).transpose()?;
            Item::new(self.binder.expr(syntax, self.plan.schema())?, names, implied, span)
        })
    }

    fn count(&self, arguments: &mut Cursor) -> Result<i64> {
        let span = arguments.span();
        match self.expr(arguments).and_then(fold) {
            Ok(ScalarValue::Int64(Some(count @ 1..))) => Ok(count),
            _ => Err(Error::new("expected a whole number above 0").at(span)),
        }
    }

    /// The stream or state that an argument names.
    fn other(&self, arguments: &mut Cursor) -> Result<LogicalPlan> {
        let span = arguments.span();
        self.binder.scan(&arguments.name()?).map_err(|error| error.at(span))
    }
}

fn comma(arguments: &mut Cursor) -> bool {
    arguments.token(&Token::Comma)
}

/// `name [AS other]`. The other is the same, unless it is given.
fn name_pair(arguments: &mut Cursor) -> Result<(String, String)> {
    let first = arguments.name()?;
    Ok((first.clone(), if arguments.words("AS") { arguments.name()? } else { first }))
}

fn names(arguments: &mut Cursor) -> Result<Vec<String>> {
    if arguments.peek(0).token == Token::LParen {
        arguments.enclosed(Cursor::name)
    } else {
        Ok(vec![arguments.name()?])
    }
}

struct Item {
    expr: Expr,
    /// The fields of each tuple, if it is a user's function that gives tuples.
    outputs: Option<Vec<Field>>,
    given: Option<String>,
    implied: Option<String>,
    span: Span,
}

fn implied_name(syntax: &ast::Expr) -> Option<String> {
    match syntax {
        ast::Expr::Identifier(field) => Some(crate::script::name_of(field)),
        ast::Expr::Function(function) => Some(function.name.to_string().to_lowercase()),
        _ => None,
    }
}

impl Item {
    fn new(expr: Expr, names: Option<Vec<String>>, implied: Option<String>, span: Span) -> Result<Self> {
        let call =
            user_call(&expr).map(|(call, _)| call).filter(|it| it.role.is_table() || it.role == Role::Aggregator);
        let width = call.map_or(1, |call| call.outputs.len());
        if let Some(names) = names.as_ref().filter(|names| names.len() != width) {
            return Err(Error::new(format!("this gives {width} fields, but has {} names", names.len())).at(span));
        }
        let field = |(at, own): (usize, &crate::Column)| {
            Field::new(names.as_ref().map_or(&own.name, |names| &names[at]), own.data_type.clone(), true)
        };
        let outputs = call.map(|call| call.outputs.iter().enumerate().map(field).collect());
        Ok(Self { expr, outputs, given: names.and_then(|names| names.into_iter().next()), implied, span })
    }

    fn name(&self) -> Result<&str> {
        let name = self.given.as_deref().or(self.implied.as_deref());
        name.ok_or_else(|| Error::new("this field needs a name").at(self.span).hint("add AS and a name"))
    }

    fn named(&self) -> Result<Expr> {
        Ok(self.expr.clone().unalias().alias(self.name()?))
    }
}

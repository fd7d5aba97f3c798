//! The one node that Tine adds to DataFusion's plan. It passes its input on, and may append columns.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion_common::{DFSchema, DFSchemaRef, Result};
use datafusion_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

use super::WindowShape;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) enum MarkerKind {
    /// Appends the elements of the expressions, which are lists; or the tuples of a user's table function.
    Unnest {
        keeps_empty: bool,
    },
    /// Appends a window's start, end and time. The expressions are the time, then a session's keys.
    Window(WindowShape),
    /// Appends the number of the row at which each of this row's windows ends.
    CountWindow {
        length: i64,
        slide: i64,
    },
    /// Holds each row until its window closes. The expression is the window's end.
    Close,
    /// The operators from here to `BatchEnd` see one batch at a time.
    BatchBegin,
    BatchEnd,
    /// A join reads this side as it is when a row of the other arrives.
    Lookup,
    NewValues,
    Peek,
    /// Keeps the latest row for each value of the expressions.
    Upsert,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Marker {
    pub kind: MarkerKind,
    pub exprs: Vec<Expr>,
    pub input: LogicalPlan,
    pub appended: DFSchemaRef,
    schema: DFSchemaRef,
}

impl Marker {
    pub fn plain(kind: MarkerKind, input: LogicalPlan) -> Result<LogicalPlan> {
        Self::appending(kind, Vec::new(), input, Vec::new())
    }

    pub fn appending(
        kind: MarkerKind,
        exprs: Vec<Expr>,
        input: LogicalPlan,
        fields: Vec<Field>,
    ) -> Result<LogicalPlan> {
        let appended = Arc::new(DFSchema::try_from(Schema::new(fields))?);
        Ok(Self::new(kind, exprs, input, appended)?.into())
    }

    pub fn new(kind: MarkerKind, exprs: Vec<Expr>, input: LogicalPlan, appended: DFSchemaRef) -> Result<Self> {
        let schema = Arc::new(input.schema().join(&appended)?);
        Ok(Self { kind, exprs, input, appended, schema })
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(Extension { node }) = plan else { return None };
        node.as_any().downcast_ref()
    }
}

impl From<Marker> for LogicalPlan {
    fn from(marker: Marker) -> Self {
        Self::Extension(Extension { node: Arc::new(marker) })
    }
}

impl PartialOrd for Marker {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let order = (self.kind, &self.exprs, &self.input).partial_cmp(&(other.kind, &other.exprs, &other.input));
        order.filter(|order| order.is_ne() || self == other)
    }
}

impl UserDefinedLogicalNodeCore for Marker {
    fn name(&self) -> &str {
        "Marker"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.exprs.clone()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        let blocked = match self.kind {
            MarkerKind::Window(WindowShape::Session { .. }) => &self.schema,
            MarkerKind::Unnest { .. } | MarkerKind::Window(_) | MarkerKind::Lookup => &self.appended,
            _ => &self.schema,
        };
        blocked.fields().iter().map(|field| field.name().clone()).collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.kind)
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Self::new(self.kind, exprs, inputs.swap_remove(0), self.appended.clone())
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        let passed = 0..self.input.schema().fields().len();
        Some(vec![passed.filter(|column| self.kind == MarkerKind::Peek || output_columns.contains(column)).collect()])
    }
}

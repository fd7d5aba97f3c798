//! The stream plan: a graph of Tine's operators over positional columns.
//!
//! The catalog stores plans, and a node's position names its state. These types are therefore part
//! of the state format, and hold nothing of DataFusion's.

mod display;
mod expr;
mod labels;
mod literal;
mod traits;
mod user;

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

pub use expr::{Binary, Expr, Func};
pub use labels::Labels;
pub use literal::Literal;
pub use traits::{Mark, TimeRole, Traits};
pub use user::{Role, UserCall};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// Each comes after its inputs.
    pub nodes: Vec<Node>,
    pub output: usize,
    /// The node that gives a source's watermark.
    pub watermark: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<usize>,
    /// The output's types. A column that nothing reads keeps its place, with the type `Null`.
    pub types: Vec<DataType>,
    /// Its state lasts one batch.
    pub per_batch: bool,
    /// The node whose watermark it follows.
    pub mark: Option<usize>,
    /// For each input, when the watermark frees a row's state. Empty if it never does.
    pub expiry: Vec<Moment>,
    #[serde(default)]
    pub labels: Labels,
}

/// A time that each row has: a column's value plus an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Moment {
    pub column: usize,
    pub offset_us: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Order {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Order {
    pub fn ascending(column: usize) -> Self {
        Self { column, descending: false, nulls_first: false }
    }
}

/// Stateful operators take their keys as the first columns of each input.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    /// What this source or table is fed.
    Input,
    /// Another relation: its changes in a stream, or its rows in a query.
    Scan {
        relation: String,
    },
    /// Fixed rows, given once.
    Constant {
        columns: Vec<Literal>,
        rows: usize,
    },
    Project(Vec<Expr>),
    /// Keeps rows that meet every condition, trying them in order.
    Filter(Vec<Expr>),
    /// Replaces list columns by their elements, side by side. `keeps_empty` gives NULLs for none.
    Unnest {
        lists: Vec<usize>,
        keeps_empty: bool,
    },
    Apply(Apply),
    Union,
    /// Drops retractions.
    Inserts,
    /// Logs rows.
    Peek,
    /// Appends a value that rises in the order of arrival.
    Arrival,
    /// Replaces the last column, an arrival, by the row's number in the whole stream.
    Ordinal,
    /// Keeps each key's latest row. The last column is the arrival, and a retraction deletes its key.
    Upsert {
        key: Vec<usize>,
    },
    Aggregate(Aggregate),
    Join(Join),
    /// Appends the rows of a stored relation whose `columns` equal the input's `keys`.
    Lookup {
        relation: String,
        keys: Vec<usize>,
        columns: Vec<usize>,
        keeps_unmatched: bool,
        nulls_match: bool,
    },
    /// Pairs each left row with the nearest right row. The column after the keys is the time.
    AsOf {
        keys: usize,
        looks_back: bool,
        inclusive: bool,
    },
    /// Keeps the rows of each partition whose rank is in `skip + 1..=limit`, and appends the rank.
    TopN {
        keys: usize,
        order: Vec<Order>,
        rank: Rank,
        skip: u64,
        limit: u64,
        append_only: bool,
    },
    /// Appends window functions.
    Over {
        keys: usize,
        order: Vec<Order>,
        calls: Vec<WindowCall>,
    },
    /// Appends each row's session start and end. The column after the keys is the time.
    Session {
        keys: usize,
        gap_us: i64,
    },
    /// Rejects rows whose moment the watermark had passed before this txid.
    DropLate(Moment),
    /// Passes each row on once the watermark reaches its moment.
    Delay(Moment),
    /// Passes each row on, and retracts it once the watermark reaches its moment.
    Expire(Moment),
    /// Makes a watermark from rows of (time, partition). `from_source` lets time pass when it is quiet.
    Watermark {
        from_source: bool,
    },
    /// Another relation's watermark.
    WatermarkOf {
        relation: String,
    },
    /// The clock as a watermark. It jumps to the end once all of `sources`, if any, have ended for good.
    Clock {
        sources: Vec<String>,
    },
    /// The earliest of several watermarks. `skips_idle` leaves out those with nothing to say.
    Earliest {
        skips_idle: bool,
    },
}

/// Appends each tuple that a user's table function gives for a row. A further column numbers them from 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Apply {
    pub call: UserCall,
    pub arguments: Vec<usize>,
    /// Gives NULLs for none.
    pub keeps_empty: bool,
}

/// Gives the keys, then each call's result. Only the first input's rows make a group exist.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Aggregate {
    pub keys: usize,
    pub calls: Vec<Call>,
    pub append_only: bool,
    /// Emits a group that was touched even if its results are the same, for `newValuesStream`.
    pub emits_touched: bool,
    /// It aggregates each batch on its own, for another aggregate to merge.
    pub partial: bool,
    /// A keyless per-batch aggregate gives its row only in txids where one of these had input.
    pub batches_of: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub function: Function,
    pub input: usize,
    /// Columns and literals.
    pub arguments: Vec<Expr>,
    pub order: Vec<Order>,
    /// A boolean column that picks the rows.
    pub filter: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Function {
    /// Of rows, or of the values that are not null.
    Count,
    Sum,
    Avg,
    Variance {
        sample: bool,
        root: bool,
    },
    /// The argument of the first row in order. This is also min and max.
    First {
        skips_nulls: bool,
    },
    /// A list of the first two values: enough to tell whether there is only one.
    Single,
    /// The first value in order at or past the fraction that is the second argument.
    PercentileDisc,
    /// One of DataFusion's, computed afresh from the group's values when they change.
    Recomputed(String),
    User(Box<UserCall>),
}

/// Gives the left columns, then the right ones; or for [`JoinKind::Mark`] whether the row has a match.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Join {
    pub kind: JoinKind,
    pub keys: usize,
    pub nulls_match: bool,
    /// Over the left columns, then the right ones.
    pub conditions: Vec<Expr>,
    /// Each left row is matched once, with the right side as it is in that txid.
    pub looks_up: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    Mark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rank {
    RowNumber,
    Gapped,
    Dense,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WindowCall {
    Rank(Rank),
    PercentRank,
    CumeDist,
    Ntile(u64),
    /// The value `offset` rows later, or else the default's.
    Shift {
        value: usize,
        offset: i64,
        default: usize,
        skips_nulls: bool,
    },
    /// The frame's nth value from 1, or from its end if negative.
    Nth {
        value: usize,
        nth: i64,
        frame: Frame,
        skips_nulls: bool,
    },
    Aggregate {
        call: Call,
        frame: Frame,
    },
}

/// The rows from `start` to `end` units after the current one. `None` is unbounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub unit: FrameUnit,
    pub start: Option<i64>,
    pub end: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FrameUnit {
    Rows,
    /// Runs of rows that are equal in order.
    Peers,
    /// Steps of the one order column, which is an integer or a timestamp.
    Values,
}

impl Plan {
    pub fn input_types(&self, node: &Node, input: usize) -> &[DataType] {
        &self.nodes[node.inputs[input]].types
    }

    /// Whether running it runs any code of a user's.
    pub fn calls_user_code(&self) -> bool {
        let calls =
            |exprs: &[Expr]| exprs.iter().any(|it| it.any(&mut |it| matches!(it, Expr::Call(Func::User(_), _))));
        self.nodes.iter().any(|node| match &node.op {
            Op::Project(exprs) | Op::Filter(exprs) | Op::Join(Join { conditions: exprs, .. }) => calls(exprs),
            Op::Aggregate(aggregate) => aggregate.calls.iter().any(|call| matches!(call.function, Function::User(_))),
            other => matches!(other, Op::Apply(_)),
        })
    }

    /// The relations that it scans or looks up.
    pub fn relations(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter_map(|node| match &node.op {
            Op::Scan { relation } | Op::Lookup { relation, .. } => Some(relation.as_str()),
            _ => None,
        })
    }
}

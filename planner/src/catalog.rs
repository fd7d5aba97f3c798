//! What has been defined. These types are stored, so they are part of the state format.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use crate::functions::Registered;
use crate::plan::{Order, Plan, Traits};

/// Connector options. The values are templates: see [`resolve_secrets`](crate::resolve_secrets).
pub type Options = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Source,
    Table,
    MaterializedView,
    View,
    Sink,
    Drpc,
    Function,
    Index,
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::Source,
        Self::Table,
        Self::MaterializedView,
        Self::View,
        Self::Sink,
        Self::Drpc,
        Self::Function,
        Self::Index,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Table => "table",
            Self::MaterializedView => "materialized view",
            Self::View => "view",
            Self::Sink => "sink",
            Self::Drpc => "drpc",
            Self::Function => "function",
            Self::Index => "index",
        }
    }

    /// Functions have their own names: a DRPC function may be named after the view that it reads.
    pub fn shares_names_with(self, other: Self) -> bool {
        let group = |kind| [Self::Drpc, Self::Function].iter().position(|&own| own == kind);
        group(self) == group(other)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    pub kind: Kind,
    /// The [`Statement::text`](crate::Statement::text) that made it.
    pub text: String,
    /// The definitions that it names, and those that the views among them expand to.
    pub reads: Vec<(Kind, String)>,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    /// A source, a table or a materialized view.
    Relation(Relation),
    /// A view, a named stream or a macro: its text is expanded wherever it is used.
    Expanded {
        columns: Vec<Column>,
    },
    Shell(Shell),
    Sink {
        relation: Relation,
        options: Options,
    },
    Drpc {
        parameters: Vec<Column>,
        query: Query,
    },
    Index {
        relation: String,
        columns: Vec<usize>,
    },
}

/// A table function that a child process computes, as a multilang bolt.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shell {
    pub parameters: Vec<Column>,
    pub columns: Vec<Column>,
    pub command: String,
    /// Where the child runs, if not in the working directory.
    pub directory: Option<String>,
    /// How long the child may be silent.
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub data_type: DataType,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relation {
    pub columns: Vec<Column>,
    pub traits: Traits,
    pub plan: Plan,
    /// Where a source's or table's rows come from.
    pub feed: Option<Feed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Feed {
    pub columns: Vec<InputColumn>,
    /// Those that the primary key is, or is computed from.
    #[serde(default)]
    pub key: Vec<usize>,
    /// What the first of the columns were taken from, if the statement leaves them out.
    pub inferred: Option<Inferred>,
    /// Empty for a table that is written by statements.
    pub options: Options,
}

/// What a sample of a connector's input says that it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inferred {
    pub columns: Vec<InputColumn>,
    /// It counts only if the statement has none.
    pub primary_key: Vec<String>,
}

/// A column that is read or written, and not computed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputColumn {
    pub name: String,
    pub data_type: DataType,
    pub not_null: bool,
    pub metadata: Option<String>,
    /// As SQL.
    pub default: Option<String>,
}

impl InputColumn {
    pub fn column(&self) -> Column {
        Column { name: self.name.clone(), data_type: self.data_type.clone() }
    }
}

/// A plan that runs once, and how its rows are presented.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Query {
    /// The plan may give more columns after these, for `order` to use.
    pub columns: Vec<Column>,
    pub order: Vec<Order>,
    pub plan: Plan,
}

impl From<Query> for Relation {
    /// The columns that only give the order have no names.
    fn from(Query { mut columns, order, plan }: Query) -> Self {
        let hidden = &plan.nodes[plan.output].types[columns.len()..];
        columns.extend(hidden.iter().map(|data_type| Column { name: String::new(), data_type: data_type.clone() }));
        Self { columns, traits: Traits { order, ..Traits::default() }, plan, feed: None }
    }
}

impl Definition {
    pub fn relation(&self) -> Option<&Relation> {
        match &self.body {
            Body::Relation(relation) | Body::Sink { relation, .. } => Some(relation),
            _ => None,
        }
    }

    pub fn feed(&self) -> Option<&Feed> {
        self.relation()?.feed.as_ref()
    }

    /// Whether its own plan scans or looks up the relation `name`.
    pub fn takes_rows_of(&self, name: &str) -> bool {
        self.relation().is_some_and(|relation| relation.plan.relations().any(|read| read == name))
    }

    pub fn columns(&self) -> &[Column] {
        match &self.body {
            Body::Relation(relation) | Body::Sink { relation, .. } => &relation.columns,
            Body::Expanded { columns } | Body::Shell(Shell { columns, .. }) => columns,
            Body::Drpc { query, .. } => &query.columns,
            Body::Index { .. } => &[],
        }
    }

    pub fn is(&self, kind: Kind, name: &str) -> bool {
        self.name == name && self.kind.shares_names_with(kind)
    }
}

/// The definitions that a statement can name.
#[derive(Clone, Default)]
pub struct Catalog {
    definitions: BTreeMap<String, Vec<Arc<Definition>>>,
    pub registered: Option<Arc<dyn Registered>>,
}

impl Catalog {
    pub fn insert(&mut self, definition: impl Into<Arc<Definition>>) {
        let definition = definition.into();
        self.remove(definition.kind, &definition.name);
        self.definitions.entry(definition.name.clone()).or_default().push(definition);
    }

    pub fn remove(&mut self, kind: Kind, name: &str) {
        self.definitions
            .get_mut(name)
            .into_iter()
            .for_each(|named| named.retain(|definition| !definition.is(kind, name)));
    }

    /// The definition of this name among those that share names with `kind`.
    pub fn get(&self, kind: Kind, name: &str) -> Option<&Arc<Definition>> {
        self.definitions.get(name)?.iter().find(|definition| definition.is(kind, name))
    }

    pub fn relation(&self, name: &str) -> Option<&Relation> {
        self.get(Kind::Table, name)?.relation()
    }

    pub fn is_source(&self, name: &str) -> bool {
        self.get(Kind::Source, name).is_some_and(|definition| definition.kind == Kind::Source)
    }

    /// The names that share a namespace with `kind`, less those of Tine's own making.
    pub fn names(&self, kind: Kind) -> impl Iterator<Item = &str> {
        let visible = self.definitions.values().flatten().filter(|definition| !definition.name.contains('#'));
        visible
            .filter(move |definition| definition.kind.shares_names_with(kind))
            .map(|definition| definition.name.as_str())
    }
}

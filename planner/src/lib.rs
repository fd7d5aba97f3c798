//! Turns scripts into stream plans. It opens no files and keeps no state.
//!
//! SQL and pipelines are parsed (`script`), bound to one DataFusion logical plan and optimised
//! (`logical`), then lowered (`lower`) to a [`Plan`](plan::Plan) of Tine's own operators.
//!
//! ```
//! use tine_planner::{Catalog, Command, Parameters, Planner, parse};
//!
//! let script = "CREATE TABLE t (word TEXT);
//!               counts = t |> groupBy(word) |> persistentAggregate(count() AS n);";
//! let mut catalog = Catalog::default();
//! for statement in parse("words.tine", script, &Parameters::new())? {
//!     if let Command::Create(_) = statement.command {
//!         catalog.insert(Planner::new(&catalog, &statement).define()?);
//!     }
//! }
//! assert_eq!(catalog.relation("counts").unwrap().columns[1].name, "n");
//! # Ok::<(), tine_planner::Error>(())
//! ```

mod catalog;
mod define;
mod error;
pub mod functions;
mod logical;
mod lower;
pub mod plan;
mod planner;
mod script;
mod write;

pub use catalog::{
    Body, Catalog, Column, Definition, Feed, Inferred, InputColumn, Kind, Options, Query, Relation, Shell,
};
pub use error::{Error, Result, nearest};
pub use logical::{parse_array, parse_interval, type_name};
pub use planner::{Indexes, Planner, plain_type};
pub use script::{
    Command, Control, Create, Isolation, Modes, Parameters, Select, Show, Statement, parse, parse_plain, quoted,
    resolve_secrets, split_statements,
};
pub use write::{Write, WriteKind, WriteSyntax, written_table};

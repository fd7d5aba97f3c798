//! Parquet sources and file sinks, on the local disk.

mod parquet;
mod sink;

use crate::harness::Sandbox;

/// The rows of a query on the source `s`, without any state.
fn read(sandbox: &Sandbox, columns: &str, options: &str, query: &str) -> Vec<String> {
    sandbox.write("read.sql", format!("CREATE SOURCE s {columns} WITH (connector = 'file', {options}); {query};"));
    sandbox.tine(&["run", "read.sql", "--format", "csv"]).rows()
}

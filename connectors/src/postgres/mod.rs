//! PostgreSQL: a table followed by logical replication, and a table kept equal to a query.

mod address;
mod changes;
mod copy;
mod pgoutput;
mod session;
mod sink;
mod slot;
mod snapshot;
mod source;
mod table;
mod values;

use crate::options::own;
use crate::service::Service;

pub(crate) const SERVICE: Service = Service {
    names: &["postgres", "postgresql", "postgres-cdc", "jdbc"],
    options: &[
        own(&["url"]),
        own(&["hostname", "host"]),
        own(&["port"]),
        own(&["username", "user"]),
        own(&["password"]),
        own(&["database-name", "database"]),
        own(&["schema-name", "schema"]),
        own(&["table-name", "table"]),
        own(&["sslmode"]),
        own(&["sslrootcert"]),
        own(&["sslcert"]),
        own(&["sslkey"]),
        own(&["driver"]),
        own(&["slot.name"]),
        own(&["decoding.plugin.name"]),
    ],
    inlet: Some(source::new),
    outlet: Some(sink::new),
};

/// A list in SQL, of `each` item.
fn listed<T>(items: impl IntoIterator<Item = T>, separator: &str, each: impl FnMut(T) -> String) -> String {
    items.into_iter().map(each).collect::<Vec<_>>().join(separator)
}

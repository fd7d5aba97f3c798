//! What the server's catalog says of the table that a source reads.

use arrow::datatypes::DataType;
use postgres_protocol::escape::escape_identifier;
use xxhash_rust::xxh3::xxh3_64;

use super::listed;
use super::session::Session;
use super::values::{Respelling, data_type};
use crate::{Fault, SourceColumn};

/// A domain counts as its base type.
const COLUMNS: &str = "
    SELECT attname::text, format_type(atttypid, atttypmod), attnum, attgenerated <> '', base.typname::text,
           base.typcategory = 'A', greatest(atttypmod, own.typtypmod)
    FROM pg_attribute JOIN pg_type own ON own.oid = atttypid
         JOIN pg_type base ON base.oid = coalesce(nullif(own.typbasetype, 0), own.oid)
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// For the table and each partition, the unique keys whose old values are logged with updates and deletes.
const KEYS: &str = "
    SELECT class.oid::regclass::text, ARRAY(
               SELECT attname::text FROM unnest(indkey::int2[]) WITH ORDINALITY AS key(number, place)
               JOIN pg_attribute ON attrelid = indrelid AND attnum = number WHERE place <= indnkeyatts ORDER BY place)
    FROM pg_class class LEFT JOIN pg_index ON indrelid = class.oid
         AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL AND indexprs IS NULL
         AND CASE relreplident WHEN 'f' THEN true WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
    WHERE class.oid = ANY(ARRAY(SELECT relid::oid FROM pg_partition_tree(to_regclass($1))) || to_regclass($1)::oid)
    ORDER BY class.oid <> to_regclass($1), class.oid, indisprimary DESC";

/// The log tells nothing of a partition that is attached, detached or truncated, but each changes the list of files.
const MAKE_UP: &str = "
    SELECT relkind = 'p', relkind IN ('r', 'p') AND relpersistence = 'p', concat_ws(' ', oid,
               ARRAY(SELECT pg_relation_filenode(relid) FROM pg_partition_tree(oid) WHERE level > 0 ORDER BY 1),
               (SELECT member.oid FROM pg_publication_rel member JOIN pg_publication ON pg_publication.oid = prpubid
                WHERE prrelid = class.oid AND pubname = $2))
    FROM pg_class class WHERE oid = to_regclass($1)";

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub sql_type: String,
    pub respelling: Option<Respelling>,
    number: i16,
    is_generated: bool,
    is_array: bool,
    nearest_type: DataType,
}

pub struct Table {
    /// Quoted.
    pub name: String,
    pub columns: Vec<Column>,
    pub key: Vec<usize>,
    is_partitioned: bool,
    make_up: String,
    /// Each table or partition, with one of its keys, or with no columns if it has none.
    keys: Vec<(String, Vec<String>)>,
}

impl Table {
    pub fn describe(session: &Session, name: &str, publication: &str) -> Result<Self, Fault> {
        let found = session.query(MAKE_UP, &[&name, &publication])?.pop();
        let found = found.ok_or_else(|| Fault::Fatal(format!("PostgreSQL has no table {name}")))?;
        if !found.get::<_, bool>(1) {
            return Err(Fault::Fatal(format!("{name} is not a logged table, so its changes cannot be followed")));
        }
        let column = |row: &tokio_postgres::Row| Column {
            name: row.get(0),
            sql_type: row.get(1),
            respelling: None,
            number: row.get(2),
            is_generated: row.get(3),
            is_array: row.get(5),
            nearest_type: data_type(row.get(4), row.get(5), row.get(6)),
        };
        Ok(Self {
            name: name.into(),
            columns: session.query(COLUMNS, &[&name])?.iter().map(column).collect(),
            key: Vec::new(),
            is_partitioned: found.get(0),
            make_up: found.get(2),
            keys: session.query(KEYS, &[&name])?.iter().map(|row| (row.get(0), row.get(1))).collect(),
        })
    }

    /// The columns and the key of a source that declares none.
    pub fn inferred(&self) -> Result<(Vec<SourceColumn>, Vec<usize>), Fault> {
        let column = |column: &Column| SourceColumn::plain(column.name.clone(), column.nearest_type.clone());
        let columns: Vec<_> = self.columns.iter().filter(|column| !column.is_generated).map(column).collect();
        let key = &self.keys.first().ok_or_else(|| Fault::outage("the table has just been dropped"))?.1;
        self.check_key(key.iter().collect())?;
        let key = key.iter().filter_map(|name| columns.iter().position(|column| column.name == *name)).collect();
        Ok((columns, key))
    }

    /// Keeps the `declared` columns, in their order. `key` is among those.
    pub fn narrowed(mut self, declared: &[SourceColumn], key: &[usize]) -> Result<Self, Fault> {
        self.columns = declared.iter().map(|declared| self.column(declared)).collect::<Result<_, _>>()?;
        self.check_key(key.iter().map(|&column| &self.columns[column].name).collect())?;
        Ok(Self { key: key.into(), ..self })
    }

    fn column(&self, SourceColumn { name, data_type, .. }: &SourceColumn) -> Result<Column, Fault> {
        let exact = self.columns.iter().find(|column| column.name == *name);
        match exact.or_else(|| self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))) {
            None => Err(Fault::Fatal(format!(
                "{} has no column \"{name}\"; its columns are {}",
                self.name,
                listed(&self.columns, ", ", |column| column.name.clone())
            ))),
            Some(column) if column.is_generated => Err(Fault::Fatal(format!(
                "column \"{name}\" is generated, so PostgreSQL does not replicate it; make it a computed column"
            ))),
            Some(column) => Ok(Column {
                respelling: Respelling::of(data_type, &column.nearest_type, column.is_array),
                ..column.clone()
            }),
        }
    }

    /// Publishing a table that has no replica identity would make the application's own updates fail.
    fn check_key(&self, key: Vec<&String>) -> Result<(), Fault> {
        let is_it =
            |own: &[String]| !own.is_empty() && own.len() == key.len() && own.iter().all(|it| key.contains(&it));
        let lacking = self.keys.chunk_by(|a, b| a.0 == b.0).find(|keys| !keys.iter().any(|(_, own)| is_it(own)));
        match lacking.map(|keys| &keys[0]) {
            None => Ok(()),
            Some((table, own)) if own.is_empty() => Err(Fault::Fatal(format!(
                "{table} has no key to replicate by; give it a primary key that is not deferrable, \
                 or a unique index and REPLICA IDENTITY FULL"
            ))),
            Some((table, own)) => Err(Fault::Fatal(format!(
                "{table} is replicated by ({}), so that must be the source's PRIMARY KEY",
                own.join(", ")
            ))),
        }
    }

    /// It changes whenever the rows may have changed in a way that replication does not tell of.
    pub fn shape(&self) -> u64 {
        let columns = listed(&self.columns, ",", |column| format!("{} {}", column.number, column.sql_type));
        xxh3_64(format!("{} {columns}", self.make_up).as_bytes())
    }

    /// For a FROM clause. Tables that inherit from it are not published with it.
    pub fn rows(&self) -> String {
        format!("{}{}", if self.is_partitioned { "" } else { "ONLY " }, self.name)
    }

    pub fn quoted(&self, column: usize) -> String {
        escape_identifier(&self.columns[column].name)
    }
}

//! What is defined, as SQL: lists for `relations.sql` to read, and look-ups by OID.

use tine_engine::{Column, Described, Kind, Topology};

use crate::pg::values::{TYPES, modifier, postgres_type, size_of};
use crate::pg::words::quoted;

/// PostgreSQL's own objects have the OIDs below this.
const FIRST_OID: u64 = 16_384;

/// A table, a view, a source, an index or a primary key.
struct Relation {
    oid: u64,
    name: String,
    kind: &'static str,
    definition: String,
    /// With whether each is NOT NULL, and its default.
    columns: Vec<(Column, bool, Option<String>)>,
    index: Option<Index>,
}

struct Index {
    relation: u64,
    is_primary: bool,
    key: Vec<usize>,
}

pub(super) struct Facts {
    relations: Vec<Relation>,
    functions: Vec<Described>,
}

pub(super) fn literal(text: &str) -> String {
    // Not sqlparser's, which takes two quotes in a row as already escaped.
    format!("'{}'", text.replace('\'', "''"))
}

/// A query that gives `rows`. `columns` is like `oid BIGINT, name TEXT`.
pub(super) fn list(columns: &str, rows: impl IntoIterator<Item = String>) -> String {
    let rows: Vec<String> = rows.into_iter().map(|row| format!("({row})")).collect();
    let column = |(position, column): (usize, &str)| {
        let (name, of) = column.split_once(' ').unwrap_or_default();
        let value = if rows.is_empty() { "NULL".into() } else { format!("column{}", position + 1) };
        format!("CAST({value} AS {of}) AS {name}")
    };
    let columns = columns.split(", ").enumerate().map(column).collect::<Vec<_>>().join(", ");
    match rows.is_empty() {
        true => format!("SELECT {columns} WHERE false"),
        false => format!("SELECT {columns} FROM (VALUES {}) AS list", rows.join(", ")),
    }
}

/// An expression that gives the text paired with `key`, or NULL.
pub(super) fn look_up(key: &str, pairs: impl IntoIterator<Item = (u64, String)>) -> String {
    let cases: String = pairs.into_iter().map(|(key, text)| format!(" WHEN {key} THEN {}", literal(&text))).collect();
    format!("CASE CAST({key} AS BIGINT) WHEN 0 THEN CAST(NULL AS TEXT){cases} END")
}

/// Each type's OID and its name in SQL.
pub(super) fn type_names() -> impl Iterator<Item = (u64, String)> {
    TYPES
        .iter()
        .flat_map(|(of, list, name, _)| [(of.oid().into(), name.to_string()), (list.oid().into(), format!("{name}[]"))])
}

pub(super) fn types() -> String {
    let rows = TYPES.iter().flat_map(|(of, array, name, size)| {
        let (oid, array_oid) = (of.oid(), array.oid());
        [
            format!("{oid}, '{}', '{name}', {size}, 0, {array_oid}", of.name()),
            format!("{array_oid}, '{}', '{name}[]', -1, {oid}, 0", array.name()),
        ]
    });
    list("oid BIGINT, name TEXT, sql_name TEXT, size SMALLINT, element BIGINT, list BIGINT", rows)
}

/// Even, so that the next is free for a primary key.
fn oid_of(described: &Described) -> u64 {
    FIRST_OID + 2 * described.id
}

fn shown(name: &str) -> String {
    let is_plain = name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
    if is_plain { name.into() } else { quoted(name) }
}

fn signature(columns: &[Column]) -> String {
    let column = |column: &Column| {
        let oid = u64::from(postgres_type(&column.data_type).oid());
        let of = type_names().find(|(known, _)| *known == oid).unwrap_or_default().1;
        format!("{} {of}", shown(&column.name))
    };
    columns.iter().map(column).collect::<Vec<_>>().join(", ")
}

impl Relation {
    fn index(oid: u64, name: String, on: &Described, key: &[usize]) -> Self {
        let is_primary = oid == oid_of(on) + 1;
        let columns = key.iter().filter_map(|column| Some((on.columns.get(*column)?.clone(), false, None))).collect();
        let index = Some(Index { relation: oid_of(on), is_primary, key: key.to_vec() });
        let mut relation = Self { oid, name, kind: "i", definition: String::new(), columns, index };
        let (unique, name, on) = (if is_primary { "UNIQUE " } else { "" }, shown(&relation.name), shown(&on.name));
        relation.definition = format!("CREATE {unique}INDEX {name} ON {on} USING hash ({})", relation.column_names());
        relation
    }

    fn column_names(&self) -> String {
        self.columns.iter().map(|(column, ..)| shown(&column.name)).collect::<Vec<_>>().join(", ")
    }
}

impl Facts {
    pub fn of(topology: &Topology) -> Self {
        let (functions, all): (Vec<_>, Vec<_>) =
            topology.definitions().into_iter().partition(|it| matches!(it.kind, Kind::Drpc | Kind::Function));
        let mut relations = Vec::new();
        for it in &all {
            let (oid, name) = (oid_of(it), it.name.clone());
            let kind = match it.kind {
                Kind::Table => "r",
                Kind::MaterializedView => "m",
                Kind::View => "v",
                Kind::Source => "f",
                _ => {
                    let on = all.iter().find(|on| Some(&on.name) == it.indexed.as_ref());
                    relations.extend(on.map(|on| Relation::index(oid, name, on, &it.key)));
                    continue;
                }
            };
            let has_key = it.kind == Kind::Table && !it.key.is_empty();
            relations.extend(has_key.then(|| Relation::index(oid + 1, format!("{name}_pkey"), it, &it.key)));
            let column = |(position, column): (usize, &Column)| {
                let not_null = it.not_null.get(position) == Some(&true);
                (column.clone(), not_null, it.defaults.get(position).cloned().flatten())
            };
            let columns = it.columns.iter().enumerate().map(column).collect();
            relations.push(Relation { oid, name, kind, definition: it.text.clone(), columns, index: None });
        }
        Self { relations, functions }
    }

    pub fn relations(&self) -> String {
        let rows = self.relations.iter().map(|Relation { oid, name, kind, definition, .. }| {
            let has_index = self.indexes_and_keys().any(|(_, index)| index.relation == *oid);
            // A source's options are the business of SHOW CREATE.
            let definition = if *kind == "r" || *kind == "f" { "" } else { definition };
            format!("{oid}, {}, '{kind}', {}, {has_index}", literal(name), literal(definition))
        });
        list("oid BIGINT, name TEXT, kind TEXT, definition TEXT, has_index BOOLEAN", rows)
    }

    pub fn columns(&self) -> String {
        let rows = self.relations.iter().flat_map(|Relation { oid, columns, .. }| {
            columns.iter().zip(1..).map(move |((Column { name, data_type }, not_null, default), number)| {
                let (of, modifier) = (postgres_type(data_type), modifier(data_type));
                let (name, default) = (literal(name), default.as_deref().map_or("NULL".into(), literal));
                format!("{oid}, {number}, {name}, {}, {}, {modifier}, {not_null}, {default}", of.oid(), size_of(&of))
            })
        });
        let columns = "relation BIGINT, number BIGINT, name TEXT, type_oid BIGINT, size SMALLINT, modifier BIGINT, \
                       not_null BOOLEAN, default_text TEXT";
        list(columns, rows)
    }

    fn indexes_and_keys(&self) -> impl Iterator<Item = (&Relation, &Index)> {
        self.relations.iter().filter_map(|relation| Some((relation, relation.index.as_ref()?)))
    }

    pub fn indexes(&self) -> String {
        let rows = self.indexes_and_keys().map(|(Relation { oid, name, .. }, Index { relation, is_primary, key })| {
            let numbers: Vec<usize> = key.iter().map(|column| column + 1).collect();
            format!("{oid}, {}, {relation}, {is_primary}, {numbers:?}", literal(name))
        });
        list("oid BIGINT, name TEXT, relation BIGINT, is_primary BOOLEAN, key_columns SMALLINT[]", rows)
    }

    pub fn functions(&self) -> String {
        let rows = self.functions.iter().map(|it| {
            let kind = if it.kind == Kind::Drpc { 'p' } else { 'f' };
            format!("{}, {}, '{kind}', {}", oid_of(it), literal(&it.name), literal(&it.text))
        });
        list("oid BIGINT, name TEXT, kind TEXT, definition TEXT", rows)
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.functions.iter().any(|it| it.kind == Kind::Function && it.name == name)
    }

    pub fn oid_named(&self, name: &str) -> Option<u64> {
        let name = name.strip_prefix("public.").unwrap_or(name);
        let is_named = |relation: &&Relation| quoted(&relation.name) == name || relation.name == name.to_lowercase();
        self.relations.iter().find(is_named).map(|relation| relation.oid)
    }

    /// A call of one of PostgreSQL's functions that describe an object, as an expression.
    pub fn describe(&self, function: &str, arguments: &[String]) -> Option<String> {
        let of_relations = |oid, text: fn(&Relation) -> Option<String>| {
            look_up(oid, self.relations.iter().filter_map(|relation| Some((relation.oid, text(relation)?))))
        };
        let of_functions =
            |oid, text: fn(&Described) -> String| look_up(oid, self.functions.iter().map(|it| (oid_of(it), text(it))));
        Some(match (function, arguments) {
            ("regclass", [oid]) => of_relations(oid, |relation| Some(shown(&relation.name))),
            ("pg_get_viewdef", [oid, ..]) => {
                of_relations(oid, |relation| "vm".contains(relation.kind).then(|| relation.definition.clone()))
            }
            ("pg_get_constraintdef", [oid, ..]) => of_relations(oid, |relation| {
                relation.index.as_ref()?.is_primary.then(|| format!("PRIMARY KEY ({})", relation.column_names()))
            }),
            ("pg_get_indexdef", [oid, rest @ ..]) => {
                // Number 0 is the whole index, and the others are its columns.
                let parts = self.indexes_and_keys().flat_map(|(index, _)| {
                    let columns = index.columns.iter().map(|(column, ..)| shown(&column.name));
                    (index.oid << 16..).zip([index.definition.clone()].into_iter().chain(columns))
                });
                look_up(&format!("CAST({oid} AS BIGINT) * 65536 + ({})", rest.first().map_or("0", |it| it)), parts)
            }
            ("pg_get_function_arguments" | "pg_get_function_identity_arguments", [oid]) => {
                of_functions(oid, |it| signature(&it.parameters))
            }
            ("pg_get_function_result", [oid]) => of_functions(oid, |it| match it.columns.as_slice() {
                [] => String::new(),
                columns => format!("TABLE({})", signature(columns)),
            }),
            ("pg_get_functiondef", [oid]) => of_functions(oid, |it| it.text.clone()),
            _ => return None,
        })
    }
}

//! Runs each sqllogictest file in `scripts/` on a fresh state folder. `TINE_SCRIPT=joins` runs just one.
//!
//! Besides SQL, a record may be one of these:
//!
//! | Command | Effect |
//! |---|---|
//! | `\restart` | Reopens the folder with another number of workers |
//! | `\drain` | The same, and from then on the end of a source closes its windows |
//! | `\advance N` | Moves the clock, which starts at 2024-01-01 00:00 UTC, by N seconds |
//! | `\log` | Gives the warnings and peeked rows since the last time |

use std::path::Path;
use std::sync::{Arc, Mutex};

use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};
use tine_engine::{Error, Event, Options};

use crate::database::Database;

struct Connection {
    database: Database,
    log: Arc<Mutex<Vec<Vec<String>>>>,
}

impl Connection {
    fn new() -> Self {
        let log = Arc::new(Mutex::new(Vec::new()));
        let heard = log.clone();
        let listener = Arc::new(move |event: Event| match event {
            Event::Warning(warning) => {
                heard.lock().unwrap().extend(warning.to_string().lines().next().map(|line| vec![line.into()]))
            }
            Event::Peeked { origin, row, .. } => heard.lock().unwrap().push(vec![origin.into(), row.into()]),
            _ => {}
        });
        Self { database: Database::new(Options { workers: 2, listener, ..Options::default() }, true), log }
    }
}

impl DB for Connection {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let Self { database, log } = self;
        let rows = match sql.split_once(' ').unwrap_or((sql, "")) {
            (command @ ("\\restart" | "\\drain"), _) => {
                database.options.workers = database.options.workers % 3 + 1;
                database.options.drain |= command == "\\drain";
                database.restart();
                Vec::new()
            }
            ("\\advance", seconds) => database.advance(seconds.parse().unwrap()).map(|()| Vec::new())?,
            ("\\log", _) => std::mem::take(&mut *log.lock().unwrap()),
            _ => database.execute(sql)?,
        };
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)], rows })
    }
}

/// Goes on after a failing record, so that one run shows them all.
fn failures(path: &Path) -> Vec<String> {
    let mut runner = Runner::new(|| async { Ok(Connection::new()) });
    let records = sqllogictest::parse_file(path).unwrap();
    records.into_iter().filter_map(|record| Some(runner.run(record).err()?.display(false).to_string())).collect()
}

#[test]
fn every_script_gives_what_it_says() {
    let only = std::env::var("TINE_SCRIPT").ok();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/sql/scripts");
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| only.as_ref().is_none_or(|only| path.ends_with(format!("{only}.slt"))));
    assert!(!paths.is_empty(), "there is no such script");
    let failed: Vec<String> = paths.iter().flat_map(|path| failures(path)).collect();
    assert!(failed.is_empty(), "{} records failed:\n\n{}", failed.len(), failed.join("\n"));
}

//! At every txid, a random query gives what SQLite gives: as a view, ad hoc, and as a DRPC function.
//!
//! `TINE_SEEDS=100..400` runs more seeds, and `TINE_SEEDS=17` replays one and prints its statements.

mod changes;
mod dialects;
mod queries;
mod windows;

use std::time::Duration;

use fastrand::Rng;
use rusqlite::Connection;
use rusqlite::types::Value;
use tine_engine::{Arguments, Options};

use crate::database::{Database, cells};
use changes::Changes;
use dialects::{for_sqlite, for_tine};
use queries::{Generator, View};

const DEFAULT_SEEDS: std::ops::Range<u64> = 0..12;
/// One seed in this many has a table larger than the operators' chunks.
const LARGE_EVERY: u64 = 12;
/// Stands for the first step whose rows can be late. A view takes in all that was there before it.
const SINCE: &str = "$since";

type Checked<T = ()> = Result<T, String>;

struct Trial {
    rng: Rng,
    tine: Database,
    sqlite: Connection,
    views: Vec<View>,
    is_verbose: bool,
}

impl Trial {
    fn on_tine(&self, sql: &str) -> Checked<Vec<Vec<String>>> {
        let sql = for_tine(sql);
        if self.is_verbose {
            println!("{sql};");
        }
        self.tine.execute(&sql).map_err(|error| {
            // An error quotes only the start of a long line.
            let error = error.to_string();
            let line = error.split(':').nth(1).and_then(|line| sql.lines().nth(line.parse::<usize>().ok()? - 1));
            format!("{}\n  in {:.3000}", error.lines().next().unwrap(), line.unwrap_or(&sql))
        })
    }

    fn on_both(&self, sql: &str) -> Checked {
        self.sqlite.execute_batch(&for_sqlite(sql)).map_err(|error| format!("SQLite: {error}"))?;
        self.on_tine(sql).map(drop)
    }

    fn expected(&self, query: &str) -> rusqlite::Result<Vec<Vec<String>>> {
        let text = |value| match value {
            Value::Null => "NULL".into(),
            Value::Integer(number) => number.to_string(),
            Value::Text(text) => text,
            other => format!("{other:?}"),
        };
        let mut statement = self.sqlite.prepare(&for_sqlite(query).replace(SINCE, &i64::MAX.to_string()))?;
        statement.query_map([], |row| (0..3).map(|column| row.get(column).map(text)).collect())?.collect()
    }

    fn compare(&self, how: &str, view: &View, mut found: Vec<Vec<String>>, query: &str) -> Checked {
        let mut expected = self.expected(query).map_err(|error| format!("SQLite: {error}"))?;
        found.sort();
        expected.sort();
        if found == expected {
            return Ok(());
        }
        let same = found.iter().zip(&expected).take_while(|(a, b)| a == b).count();
        let rest = |rows: &[Vec<String>]| rows[same..].iter().take(8).map(|row| row.join(" ")).collect::<Vec<_>>();
        let (name, sql) = (&view.name, for_tine(&view.query));
        Err(format!("{name} differs {how}: {sql}\n  Tine   {:?}\n  SQLite {:?}", rest(&found), rest(&expected)))
    }

    /// Each view gets two functions: its query, and the rows of one key, which become look-ups.
    fn add_views(&mut self, count: usize, step: usize, large: Option<&'static str>) -> Checked {
        let mut script = Vec::new();
        for _ in 0..count {
            let view = Generator::new(self.rng.fork(), &self.views, large).view();
            let (name, query) = (&view.name, &view.query);
            script.push(format!("CREATE {{MATERIALIZED ~}}VIEW {name} AS {}", query.replace(SINCE, &step.to_string())));
            if !view.reads_source {
                script.push(format!("{{CREATE DRPC all_{name} AS {query}~}}"));
                script.push(format!("{{CREATE DRPC key_{name}(k BIGINT) AS SELECT * FROM ({query}) q WHERE k = $k~}}"));
            }
            self.views.push(view);
        }
        self.on_both(&format!("{}; {{FLUSH~}}", script.join(";\n")))
    }

    fn check(&mut self) -> Checked {
        for view in &self.views {
            let (name, query) = (&view.name, &view.query);
            let stored = format!("SELECT * FROM {name}");
            self.compare("as a view", view, self.on_tine(&stored)?, &stored)?;
            // Planning costs far more than running, so only some txids get an ad hoc query.
            if self.rng.usize(..8) == 0 {
                self.compare("ad hoc", view, self.on_tine(query)?, query)?;
            }
            if !view.reads_source {
                let call = |function: String, argument: &str| {
                    let rows = self.tine.topology().call(&function, Arguments::Text(argument));
                    rows.map(|rows| cells(&rows))
                        .map_err(|error| format!("{error}\nin {function}: {}", for_tine(query)))
                };
                let key = self.rng.usize(..4).to_string();
                let of_key = format!("WITH q AS MATERIALIZED ({query}) SELECT * FROM q WHERE k = {key}");
                self.compare("as a function", view, call(format!("all_{name}"), "")?, query)?;
                self.compare(&format!("for key {key}"), view, call(format!("key_{name}"), &key)?, &of_key)?;
            }
        }
        Ok(())
    }
}

fn run(seed: u64, is_verbose: bool) -> Checked {
    let mut rng = Rng::with_seed(seed);
    let is_durable = rng.bool();
    let large = (seed % LARGE_EVERY == LARGE_EVERY - 1).then(|| changes::TABLES[rng.usize(..changes::TABLES.len())]);
    let batch_time = Duration::from_millis([0, 1000][rng.usize(..2)]);
    let options = Options { workers: rng.usize(1..=3), batch_time, ..Options::default() };
    let (tine, sqlite) = (Database::new(options, is_durable), Connection::open_in_memory().unwrap());
    let mut changes = Changes::new(rng.fork(), large);
    let mut trial = Trial { rng, tine, sqlite, views: Vec::new(), is_verbose };
    trial.on_both(&changes.schema())?;
    let steps = if large.is_some() { 8 } else { 20 };
    for step in 0..steps {
        if step == 0 || step == steps / 2 {
            trial.add_views(3, step, large)?;
            trial.check()?;
        }
        if is_durable && trial.rng.usize(..6) == 0 {
            trial.tine.options.workers = trial.rng.usize(1..=3);
            trial.tine.restart();
        }
        trial.on_both(&changes.next(step))?;
        trial.check()?;
    }
    Ok(())
}

#[test]
fn random_queries_agree_with_sqlite() {
    let seeds = std::env::var("TINE_SEEDS").map_or(DEFAULT_SEEDS, |given| match given.split_once("..") {
        Some((first, end)) => first.parse().unwrap()..end.parse().unwrap(),
        None => given.parse().map(|seed| seed..seed + 1).unwrap(),
    });
    let is_verbose = seeds.end == seeds.start + 1;
    let failed = |&seed: &u64| {
        let outcome = std::panic::catch_unwind(|| run(seed, is_verbose)).unwrap_or_else(|_| Err("panicked".into()));
        outcome.inspect_err(|failure| println!("seed {seed}: {failure}\n")).is_err()
    };
    assert_eq!(seeds.filter(failed).collect::<Vec<_>>(), [0u64; 0], "replay one with TINE_SEEDS=<seed>");
}

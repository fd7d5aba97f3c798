//! The tables, and random changes to them. Each has the columns `id, k, v, s, ts`.
//!
//! In SQLite a time is a number of seconds, and a row also records when it came, and the watermark by then.

use fastrand::Rng;

/// With a primary key, without one, and append-only.
pub const TABLES: [&str; 3] = ["keyed", "bag", "log"];
pub const SOURCE: &str = "spout";
const WATERMARK_DELAY_S: i64 = 4;
const LARGE_ROWS: usize = 5000;

pub struct Changes {
    rng: Rng,
    large: Option<&'static str>,
    latest_in_log: i64,
}

impl Changes {
    pub fn new(rng: Rng, large: Option<&'static str>) -> Self {
        Self { rng, large, latest_in_log: i64::MIN / 2 }
    }

    fn or_null(&mut self, value: String) -> String {
        if self.rng.usize(..7) == 0 { "NULL".into() } else { value }
    }

    /// `k, v, s`. Most rows of a large batch have one key.
    fn values(&mut self, is_large: bool) -> [String; 3] {
        let k = if is_large && self.rng.usize(..50) > 0 { "1".into() } else { self.rng.i64(0..4).to_string() };
        let v = self.rng.i64(-3..if is_large { 50_000 } else { 8 }).to_string();
        let s = ["'a'", "'b'", "'ab'", "'a text too long to be inlined'"][self.rng.usize(..4)].into();
        [if is_large { k } else { self.or_null(k) }, self.or_null(v), self.or_null(s)]
    }

    pub fn schema(&mut self) -> String {
        let columns = "k INT, v BIGINT, s TEXT, ts {TIMESTAMP~INT, step INT, mark INT}";
        let rows: Vec<String> = (0..self.rng.usize(1..12)).map(|_| self.values(false).join(",")).collect();
        let (csv, batch_size) = (rows.join("\n").replace('\'', "").replace("NULL", "-"), self.rng.usize(1..5));
        format!(
            "CREATE TABLE keyed (id BIGINT PRIMARY KEY, {columns});
             CREATE TABLE bag (id BIGINT, {columns});
             CREATE TABLE log (id BIGINT, {columns}{{, WATERMARK FOR ts AS ts - INTERVAL '{WATERMARK_DELAY_S}' SECOND~}});
             CREATE {{SOURCE~TABLE}} {SOURCE} (k INT, v BIGINT, s TEXT)
             {{WITH (connector = 'fixed', null_literal = '-', batch_size = {batch_size}, rows = '{csv}')
             ~; INSERT INTO {SOURCE} VALUES ({})}}",
            rows.join("), (")
        )
    }

    /// One statement, which is one txid.
    pub fn next(&mut self, step: usize) -> String {
        let table = match self.large {
            _ if step < TABLES.len() => TABLES[step],
            Some(large) if self.rng.usize(..4) > 0 => large,
            _ => TABLES[self.rng.usize(..TABLES.len())],
        };
        let (is_large, [k, v, s]) = (self.large == Some(table), self.values(false));
        let condition = match self.rng.usize(..8) {
            0 => "v IS NULL OR k IS NULL".into(),
            1 => "TRUE".into(),
            2 | 3 => format!("k = {}", self.rng.usize(..4)),
            4 => format!("id = {}", self.rng.usize(..12)),
            _ => format!("id % 3 = {}", self.rng.usize(..3)),
        };
        match if table == "log" || step < 3 { 0 } else { self.rng.usize(..6) } {
            0..3 => {
                let count = if is_large && step < 5 { LARGE_ROWS } else { self.rng.usize(1..8) };
                self.insert(table, count, step)
            }
            3 => format!("DELETE FROM {table} WHERE {condition}"),
            4 => format!("UPDATE {table} SET v = v + 1, s = {s} WHERE {condition}"),
            _ => format!("UPDATE {table} SET k = {k}, v = {v} WHERE {condition}"),
        }
    }

    fn insert(&mut self, table: &str, count: usize, step: usize) -> String {
        let (is_large, mark) = (count == LARGE_ROWS, self.latest_in_log - WATERMARK_DELAY_S);
        let mut rows: Vec<String> = Vec::new();
        while rows.len() < count {
            let (id, seconds) =
                (self.rng.usize(..if is_large { 100_000 } else { 12 }), 20 + 2 * step as i64 + self.rng.i64(-8..6));
            let (values, time) =
                (self.values(is_large).join(", "), format!("00:{:02}:{:02}", seconds / 60, seconds % 60));
            let row = format!("({id}, {values}, {{'1970-01-01 {time}'~{seconds}, {step}, {mark}}})");
            rows.extend(vec![row; if self.rng.usize(..8) == 0 { 2 } else { 1 }]);
            if table == "log" {
                self.latest_in_log = self.latest_in_log.max(seconds);
            }
        }
        format!("INSERT {{~OR REPLACE}} INTO {table} VALUES {}", rows.join(", "))
    }
}

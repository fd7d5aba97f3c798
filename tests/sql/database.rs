//! One topology, with a clock that moves only when it is told to.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use tempfile::TempDir;
use tine_engine::{Engine, Options, Outcome, Result, Rows, Style, Topology};
use tine_state::Store;
use tine_state::disk::Folder;

/// 2024-01-01 00:00:00 UTC.
const START_US: i64 = 1_704_067_200_000_000;

pub struct Database {
    pub options: Options,
    clock_us: Arc<AtomicI64>,
    engine: Option<Engine>,
    /// `None` keeps nothing, and so the end of a source closes its windows.
    folder: Option<TempDir>,
}

impl Database {
    pub fn new(options: Options, is_durable: bool) -> Self {
        let clock_us = Arc::new(AtomicI64::new(START_US));
        let reading = clock_us.clone();
        let options = Options { clock: Arc::new(move || reading.load(Relaxed)), ..options };
        let folder = is_durable.then(|| TempDir::new().unwrap());
        let mut database = Self { options, clock_us, engine: None, folder };
        database.restart();
        database
    }

    /// Closes the engine, and opens its folder with the options as they are now.
    pub fn restart(&mut self) {
        self.engine.take().into_iter().for_each(|engine| engine.stop().unwrap());
        self.engine = Some(match &self.folder {
            Some(folder) => Engine::open(folder.path(), self.options.clone()).unwrap(),
            None => Engine::scratch(self.options.clone()),
        });
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.engine.as_ref().unwrap().topology("test").unwrap()
    }

    /// Closes the engine, and counts the entries in all of its state.
    pub fn stored_entries(mut self) -> usize {
        self.engine.take().unwrap().stop().unwrap();
        let folder = Folder::open(self.folder.as_ref().unwrap().path()).unwrap();
        let store = Store::on(Arc::new(folder)).unwrap();
        let snapshot = store.ledger("test").snapshot();
        let entries = |state| {
            let mut reader = snapshot.reader(state);
            reader.scan(0..=u64::MAX).unwrap();
            std::iter::from_fn(|| reader.next_entry().unwrap().map(drop)).count()
        };
        snapshot.state_ids().map(entries).sum()
    }

    /// Moves the clock, and waits for whatever that makes due.
    pub fn advance(&self, seconds: i64) -> Result<()> {
        self.topology().flush()?;
        self.clock_us.fetch_add(seconds * 1_000_000, Relaxed);
        self.topology().flush()
    }

    /// The rows or plan lines that the statements give, as text.
    pub fn execute(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        let lines = |outcome| match outcome {
            Outcome::Rows(rows) | Outcome::MoreRows(rows) => cells(&rows),
            Outcome::Plan(lines) => lines.into_iter().map(|line| vec![line]).collect(),
            Outcome::Written(_) => Vec::new(),
        };
        Ok(self.topology().execute(sql)?.into_iter().flat_map(lines).collect())
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // A failure has already been reported by the statement that met it.
        let _ = self.engine.take().map(|engine| engine.stop());
    }
}

pub fn cells(rows: &Rows) -> Vec<Vec<String>> {
    let writers = rows.writers(Style::Text);
    let cell = |row, column: usize| {
        let mut text = String::new();
        writers[column](row, &mut text);
        match text.is_empty() {
            true if rows.arrays[column].is_null(row) => "NULL".into(),
            true => "(empty)".into(),
            false => text,
        }
    };
    (0..rows.len()).map(|row| (0..writers.len()).map(|column| cell(row, column)).collect()).collect()
}

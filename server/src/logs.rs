//! The latest lines of each topology's log, and of the server's own. A file keeps them across restarts.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::private;

/// For each topology. The oldest make way.
const LINES_MAX: usize = 2000;
const LINE_BYTES_MAX: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    /// Counts from 1, across all topologies and restarts.
    pub seq: u64,
    pub time_us: i64,
    pub level: Level,
    /// `None` for the server itself.
    pub topology: Option<String>,
    pub text: String,
}

pub(crate) type Echo = Box<dyn Fn(&Line) + Send + Sync>;

pub(crate) struct Logs {
    kept: Mutex<Kept>,
    echo: Echo,
}

#[derive(Default)]
struct Kept {
    lines: BTreeMap<Option<String>, VecDeque<Line>>,
    seq: u64,
    path: Option<PathBuf>,
    file: Option<File>,
    /// Lines that may yet be appended, before the file is rewritten without those that have made way.
    room: usize,
}

impl Logs {
    pub fn open(path: &Path, echo: Echo) -> Self {
        let mut kept = Kept { path: Some(path.into()), ..Kept::default() };
        // A crash may have torn the last line.
        let stored = std::fs::read(path).unwrap_or_default();
        let lines = stored.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        lines.for_each(|line| kept.remember(line));
        Self { kept: Mutex::new(kept), echo }
    }

    /// Keeps no file.
    pub fn echoing(echo: Echo) -> Self {
        Self { kept: Mutex::default(), echo }
    }

    pub fn write(&self, topology: Option<&str>, level: Level, text: &str) {
        self.write_at(chrono::Utc::now().timestamp_micros(), topology, level, text)
    }

    /// For a line that another process wrote.
    pub fn write_at(&self, time_us: i64, topology: Option<&str>, level: Level, text: &str) {
        let shown = &text[..text.floor_char_boundary(LINE_BYTES_MAX)];
        let text = if shown.len() < text.len() { format!("{shown}…") } else { text.into() };
        let mut kept = self.kept.lock();
        let line = Line { seq: kept.seq + 1, time_us, level, topology: topology.map(Into::into), text };
        kept.remember(line.clone());
        // With the disk full, the lines are still in memory, and the next write tries again.
        if kept.store(&line).is_err() {
            kept.room = 0;
        }
        drop(kept);
        (self.echo)(&line);
    }

    /// Lines that hold `search` in any case, oldest first: the first `limit` after `after`, or with 0 the latest.
    /// With no topology, those of all, and the server's.
    pub fn read(&self, topology: Option<&str>, after: u64, search: &str, limit: usize) -> Vec<Line> {
        let is_wanted = |line: &&Line| line.seq > after && (topology.is_none() || line.topology.as_deref() == topology);
        let mut lines: Vec<Line> = self.kept.lock().lines.values().flatten().filter(is_wanted).cloned().collect();
        let search = search.to_lowercase();
        lines.retain(|line| line.text.to_lowercase().contains(&search));
        lines.sort_by_key(|line| line.seq);
        if after == 0 {
            lines.drain(..lines.len().saturating_sub(limit));
        }
        lines.truncate(limit);
        lines
    }

    /// Drops a topology's lines, which may quote its data. They leave the file at the next write.
    pub fn forget(&self, topology: &str) {
        let mut kept = self.kept.lock();
        kept.lines.remove(&Some(topology.into()));
        kept.room = 0;
    }
}

impl Kept {
    fn remember(&mut self, line: Line) {
        self.seq = self.seq.max(line.seq);
        let lines = self.lines.entry(line.topology.clone()).or_default();
        if lines.len() == LINES_MAX {
            lines.pop_front();
        }
        lines.push_back(line);
    }

    fn store(&mut self, line: &Line) -> io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let json = |line: &Line| format!("{}\n", serde_json::json!(line));
        if let (Some(file), 1..) = (&mut self.file, self.room) {
            self.room -= 1;
            return file.write_all(json(line).as_bytes());
        }
        let all: String = self.lines.values().flatten().map(json).collect();
        self.file = Some(private::replace(path, all.as_bytes())?);
        self.room = LINES_MAX * self.lines.len();
        Ok(())
    }
}

//! Each worker reads and parses its own share of the input, a step at a time.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use chrono::NaiveDate;
use dbsp::Runtime;
use jiter::{Jiter, NumberInt};

/// The bytes that all readers have yet to give.
pub static UNREAD: AtomicU64 = AtomicU64::new(0);

pub struct Lines {
    shares: Vec<(BufReader<File>, u64)>,
    step_bytes: u64,
    line: Vec<u8>,
}

impl Lines {
    /// This worker's range of each file, in about `steps` steps, so that several inputs stay level.
    pub fn open(path: &Path, steps: u64) -> Self {
        let files: Vec<PathBuf> = match path.read_dir() {
            Ok(entries) => entries.map(|entry| entry.unwrap().path()).collect(),
            Err(_) => vec![path.into()],
        };
        let (worker, workers) = (Runtime::worker_index() as u64, Runtime::num_workers() as u64);
        let share = |path: &PathBuf| {
            let len = path.metadata().unwrap().len();
            let mut file = BufReader::with_capacity(256 << 10, File::open(path).unwrap());
            let mut line_start = |part: u64| match file.seek(SeekFrom::Start(len * part / workers)).unwrap() {
                0 => 0,
                at => at + file.skip_until(b'\n').unwrap() as u64,
            };
            let end = line_start(worker + 1);
            let unread = end - line_start(worker);
            UNREAD.fetch_add(unread, Relaxed);
            (file, unread)
        };
        let shares: Vec<_> = files.iter().map(share).collect();
        let step_bytes = shares.iter().map(|(_, unread)| unread).max().map_or(0, |most| most / steps + 1);
        Self { shares, step_bytes, line: Vec::new() }
    }

    pub fn step(&mut self, mut visit: impl FnMut(&[u8])) {
        for (file, unread) in &mut self.shares {
            let (before, stop) = (*unread, unread.saturating_sub(self.step_bytes));
            while *unread > stop {
                let buffered = file.fill_buf().unwrap();
                *unread -= if let Some(end) = memchr::memchr(b'\n', buffered) {
                    visit(&buffered[..end]);
                    file.consume(end + 1);
                    end + 1
                } else {
                    self.line.clear();
                    file.read_until(b'\n', &mut self.line).unwrap();
                    visit(self.line.trim_ascii_end());
                    self.line.len()
                } as u64;
            }
            UNREAD.fetch_sub(before - *unread, Relaxed);
        }
    }
}

/// A JSON object whose keys are in the generator's order.
pub struct Fields<'a> {
    json: Jiter<'a>,
    is_open: bool,
}

impl<'a> Fields<'a> {
    pub fn new(line: &'a [u8]) -> Self {
        Self { json: Jiter::new(line), is_open: false }
    }

    fn find(&mut self, name: &str) -> &mut Jiter<'a> {
        loop {
            let is_open = std::mem::replace(&mut self.is_open, true);
            let key = if is_open { self.json.next_key_bytes() } else { self.json.next_object_bytes() };
            if key.unwrap().expect("the key is there") == name.as_bytes() {
                return &mut self.json;
            }
            self.json.next_skip().unwrap();
        }
    }

    pub fn int(&mut self, name: &str) -> i64 {
        let NumberInt::Int(value) = self.find(name).next_int().unwrap();
        value
    }

    pub fn text(&mut self, name: &str) -> String {
        self.find(name).next_str().unwrap().into()
    }

    /// In milliseconds since 1970.
    pub fn time(&mut self, name: &str) -> i64 {
        let text = self.find(name).next_bytes().unwrap();
        let number =
            |at: usize, len| text[at..at + len].iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
        let day = NaiveDate::from_ymd_opt(number(0, 4) as i32, number(5, 2), number(8, 2)).unwrap();
        let time = day.and_hms_milli_opt(number(11, 2), number(14, 2), number(17, 2), number(20, 3)).unwrap();
        time.and_utc().timestamp_millis()
    }
}

//! What a worker prints. It goes to a file, since a pipe would break with the supervisor.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use crate::{Level, Line};

/// The file is emptied once so much of it has been read.
const FILE_BYTES_MAX: u64 = 1 << 20;
/// A longer line comes in pieces.
const READ_BYTES: u64 = 256 << 10;

pub(super) struct Output {
    path: PathBuf,
    /// It is kept beside the file, so that the next supervisor neither repeats nor skips a line.
    offset: u64,
}

impl Output {
    pub fn at(path: PathBuf) -> Self {
        let offset = fs::read_to_string(path.with_extension("offset")).ok().and_then(|text| text.parse().ok());
        Self { path, offset: offset.unwrap_or(0) }
    }

    /// For a worker to write to. It appends, so it goes on at the start of a file that has been emptied.
    pub fn open(&self) -> io::Result<File> {
        File::options().read(true).append(true).create(true).mode(0o600).open(&self.path)
    }

    /// The next lines. An unfinished one waits, unless the writer `has_ended`.
    pub fn read(&mut self, has_ended: bool) -> io::Result<Vec<Line>> {
        let len = fs::metadata(&self.path)?.len();
        if len == self.offset {
            return Ok(Vec::new());
        }
        let (file, start) = (self.open()?, if len < self.offset { 0 } else { self.offset });
        let mut bytes = vec![0; READ_BYTES.min(len - start) as usize];
        file.read_exact_at(&mut bytes, start)?;
        match bytes.iter().rposition(|byte| *byte == b'\n') {
            Some(last) => bytes.truncate(last + 1),
            None if has_ended || bytes.len() as u64 == READ_BYTES => {}
            None => return Ok(Vec::new()),
        }
        self.offset = start + bytes.len() as u64;
        // Lines are dropped only if they come faster than they are read, or in this very moment.
        if self.offset >= FILE_BYTES_MAX && file.set_len(0).is_ok() {
            self.offset = 0;
        }
        _ = fs::write(self.path.with_extension("offset"), self.offset.to_string());
        Ok(String::from_utf8_lossy(&bytes).lines().filter(|text| !text.trim().is_empty()).map(parse).collect())
    }
}

/// What is not a line of the worker's log is a panic, or whatever else a program prints.
fn parse(text: &str) -> Line {
    serde_json::from_str(text).unwrap_or_else(|_| {
        let time_us = chrono::Utc::now().timestamp_micros();
        Line { seq: 0, time_us, level: Level::Warning, topology: None, text: text.into() }
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn each_line_is_read_once_and_the_file_stays_small() {
        let folder = std::env::temp_dir().join(format!("tine-output-{}", tine_cluster::random_id()));
        fs::create_dir(&folder).unwrap();
        let reopened = || Output::at(folder.join("output"));
        let read = |has_ended| reopened().read(has_ended).unwrap().into_iter().map(|it| it.text).collect::<Vec<_>>();
        let mut worker = reopened().open().unwrap();
        write!(worker, "{}\npani", serde_json::json!(parse("first"))).unwrap();
        assert_eq!(read(false), ["first"]);
        write!(worker, "cked").unwrap();
        assert!(read(false).is_empty());
        assert_eq!(read(true), ["panicked"]);
        for line in (0..30).map(|number| format!("{number:050000}")) {
            writeln!(worker, "{line}").unwrap();
            assert_eq!(read(false), [line]);
            assert!(worker.metadata().unwrap().len() < FILE_BYTES_MAX);
        }
        fs::remove_dir_all(folder).unwrap();
    }
}

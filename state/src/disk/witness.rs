//! The `tine.head` file: the folder's lock, its format, and the number of a recent commit.
//!
//! Damage to sled's log can look like a shorter log, so the last commit is also noted here. The
//! note is not synced: it may lag, but it never leads.

use std::fs::{File, TryLockError};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::error::During;
use crate::{Error, FORMAT_VERSION, Result};

pub(super) const FILE_NAME: &str = "tine.head";

/// Long enough for a process that is exiting, or a short query, to let go.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Witness {
    file: File,
    /// What the file said when it was opened; 0 if it was new or unreadable.
    pub commit: u64,
}

impl Witness {
    pub fn lock(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE_NAME);
        let action = || format!("open {}", path.display());
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(&path).during(action)?;
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error).during(action),
                Err(_) if Instant::now() > deadline => return Err(Error::Locked(folder.display().to_string())),
                Err(_) => std::thread::sleep(Duration::from_millis(5)),
            }
        }
        let mut text = Vec::new();
        file.read_to_end(&mut text).during(action)?;
        match parse(&text) {
            Some((format, _)) if format > FORMAT_VERSION => Err(Error::NewerFormat(format)),
            parsed => Ok(Self { file, commit: parsed.map_or(0, |(_, commit)| commit) }),
        }
    }

    pub fn note(&self, commit: u64) -> Result<()> {
        self.file.write_all_at(render(FORMAT_VERSION, commit).as_bytes(), 0).during(|| format!("write {FILE_NAME}"))
    }
}

/// Always the same length, so that each note overwrites the last in one small write.
fn render(format: u32, commit: u64) -> String {
    let text = format!("format {format:04} commit {commit:020}");
    format!("{text} check {:016x}\n", xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
}

fn parse(bytes: &[u8]) -> Option<(u32, u64)> {
    let text = str::from_utf8(bytes).ok()?;
    let mut numbers = text.split(' ').skip(1).step_by(2);
    let (format, commit) = (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
    text.starts_with(&render(format, commit)).then_some((format, commit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(FILE_NAME), render(FORMAT_VERSION + 1, 7)).unwrap();
        let error = Witness::lock(folder.path()).err().unwrap();
        assert!(error.to_string().contains(&format!("format {}", FORMAT_VERSION + 1)), "{error}");
    }
}

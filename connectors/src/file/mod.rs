//! The `file` connector.
//!
//! `listing` finds the files, `survey` works out which of them have been read before and how far,
//! and `spout` hands out the rest. What is known of each file is an `Entry`.

mod entry;
mod listing;
mod promise;
mod reading;
mod splits;
mod spout;
mod survey;

use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use crate::options::Options;
use crate::{Error, SpecError};
pub use spout::{open, replay};

#[derive(Clone, Debug)]
pub struct FileOptions {
    pub path: String,
    /// Present if the files are followed.
    pub poll_interval: Option<Duration>,
}

impl FileOptions {
    pub fn new(options: &Options) -> Result<Self, SpecError> {
        let path = options.required("path", "data/events.csv")?;
        let path = path.strip_prefix("file://").unwrap_or(path);
        if path.is_empty() || path.contains("://") {
            return Err(options.error("path", format!("'{path}' is not the path of a local file, folder or glob")));
        }
        // In Flink it is the interval that turns following on.
        let interval = options.duration("source.monitor-interval")?;
        let follows = options.flag("follow")?.unwrap_or(interval.is_some());
        let interval = interval.unwrap_or(Duration::from_millis(100)).max(Duration::from_millis(1));
        Ok(Self { path: path.into(), poll_interval: follows.then_some(interval) })
    }

    /// Whether the path names something that can be read only once.
    pub fn is_pipe(&self) -> bool {
        let kind = std::fs::metadata(&self.path).map(|metadata| metadata.file_type());
        kind.is_ok_and(|kind| kind.is_fifo() || kind.is_char_device())
    }

    /// For a path that names a pipe.
    pub fn refuse_to_follow(&self) -> Result<(), Error> {
        let reason = "a pipe is read until its writer closes it, so leave out follow = true".into();
        self.poll_interval.map_or(Ok(()), |_| Err(Error::Unreadable { path: self.path.clone(), reason }))
    }
}

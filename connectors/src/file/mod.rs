//! The `file` connector.
//!
//! `listing` finds the files, `survey` works out which of them have been read before and how far,
//! and `spout` hands out the rest. What is known of each file is an `Entry`.
//!
//! Parquet files and objects on S3 never grow, and are left to `objects`.

mod entry;
mod listing;
pub(crate) mod objects;
mod promise;
mod reading;
pub(crate) mod s3;
pub(crate) mod sink;
mod splits;
mod spout;
mod survey;

use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use crate::format::Charset;
use crate::options::Options;
use crate::{Error, SpecError};
pub use spout::{open, replay};

#[derive(Clone, Debug)]
pub struct FileOptions {
    pub path: String,
    /// Present if the files are followed.
    pub poll_interval: Option<Duration>,
}

/// How often to look, if the files are followed.
fn poll_interval(options: &Options, default: Duration) -> Result<Option<Duration>, SpecError> {
    // In Flink it is the interval that turns following on.
    let interval = options.duration("source.monitor-interval")?;
    let follows = options.flag("follow")?.unwrap_or(interval.is_some());
    Ok(follows.then_some(interval.unwrap_or(default).max(Duration::from_millis(1))))
}

impl FileOptions {
    pub fn new(options: &Options) -> Result<Self, SpecError> {
        let path = options.required("path", "data/events.csv")?;
        let path = path.strip_prefix("file://").unwrap_or(path);
        if path.is_empty() || path.contains("://") {
            return Err(
                options.error("path", format!("'{path}' is not the path of a file, folder or glob, here or on s3://"))
            );
        }
        Ok(Self { path: path.into(), poll_interval: poll_interval(options, Duration::from_millis(100))? })
    }

    /// Up to `count` bytes of the content of the first file that has any.
    pub fn head(&self, charset: Charset, count: usize) -> Result<Vec<u8>, Error> {
        let files = listing::Listing::of(&self.path)?.into_files();
        let heads = files.iter().map(|file| file.read(charset, |mut content| content.take(count)));
        let mut heads = heads.filter_map(Result::transpose).filter(|head| !head.as_ref().is_ok_and(Vec::is_empty));
        heads
            .next()
            .unwrap_or_else(|| if files.is_empty() { Err(Error::NoFiles(self.path.clone())) } else { Ok(Vec::new()) })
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

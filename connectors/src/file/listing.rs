//! Finds the files that a path covers.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};
use tine_state::disk::Folder;

use crate::Error;
use crate::format::Charset;
use crate::input::Content;

/// What the file system says of a file. No write leaves all of it the same: the change time cannot be set back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

#[derive(Clone, Debug)]
pub struct Found {
    pub path: OsString,
    /// The path below the source's folder.
    pub name: String,
    pub stamp: Stamp,
    /// How long it had been left alone when it was found.
    pub age: Duration,
    /// Whether the source's path covers it.
    pub is_listed: bool,
}

impl Found {
    fn new(path: PathBuf, name: String, metadata: &Metadata, now: SystemTime) -> Self {
        let (modified, changed) =
            ((metadata.mtime(), metadata.mtime_nsec()), (metadata.ctime(), metadata.ctime_nsec()));
        let stamp = Stamp { inode: metadata.ino(), size: metadata.len(), modified, changed };
        let since_epoch = now.duration_since(UNIX_EPOCH).unwrap_or_default();
        let age = since_epoch.abs_diff(Duration::new(changed.0.max(0) as u64, changed.1 as u32));
        Self { path: path.into(), name, stamp, age, is_listed: true }
    }

    /// A file that the source's path does not cover.
    pub fn unlisted(path: PathBuf) -> Option<Self> {
        let now = SystemTime::now();
        let metadata = fs::metadata(&path).ok().filter(Metadata::is_file)?;
        Some(Self { is_listed: false, ..Self::new(path, String::new(), &metadata, now) })
    }

    pub fn label(&self) -> String {
        self.path.to_string_lossy().into_owned()
    }

    /// The stamp, unless the file is so fresh that another write could fall in the same tick of the clock.
    pub fn trusted_stamp(&self) -> Option<Stamp> {
        let tick = if self.stamp.changed.1 == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
        (self.age > tick).then_some(self.stamp)
    }

    /// Fails with `NotFound` if another file has taken its place.
    pub fn open(&self, charset: Charset) -> io::Result<Content> {
        let file = File::open(&self.path)?;
        let metadata = file.metadata()?;
        if metadata.ino() != self.stamp.inode {
            return Err(ErrorKind::NotFound.into());
        }
        Content::file(file, metadata.len(), charset)
    }

    /// Runs `read` on the content. Gives `None` if the file is no longer there, or is half written.
    pub fn read<T>(&self, charset: Charset, read: impl FnOnce(Content) -> io::Result<T>) -> Result<Option<T>, Error> {
        match self.open(charset).and_then(read) {
            Ok(value) => Ok(Some(value)),
            Err(error) if !self.is_listed || matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => {
                Ok(None)
            }
            Err(error) => Err(Error::io(self.label(), error)),
        }
    }
}

pub enum Listing {
    /// The files of a folder, or the one file, sorted by name.
    Literal(Vec<Found>),
    Glob(Vec<Found>),
    Missing(io::Error),
}

impl Listing {
    pub fn of(path: &str) -> Result<Self, Error> {
        let now = SystemTime::now();
        match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => Walk::run(Path::new(path), None, now).map(Self::Literal),
            Ok(metadata) => {
                let name = path.rsplit('/').next().unwrap_or(path).to_owned();
                Ok(Self::Literal(vec![Found::new(path.into(), name, &metadata, now)]))
            }
            Err(error) => match split_at_wildcard(path) {
                Some((folder, rest)) => {
                    let refusal =
                        |error| Error::Unreadable { path: path.into(), reason: format!("not a valid glob: {error}") };
                    Walk::run(Path::new(folder), Some(Glob::new(rest).map_err(|error| refusal(error.msg))?), now)
                        .map(Self::Glob)
                }
                None if error.kind() == ErrorKind::NotFound => Ok(Self::Missing(error)),
                None => Err(Error::io(path, error)),
            },
        }
    }

    pub fn into_files(self) -> Vec<Found> {
        match self {
            Self::Literal(files) | Self::Glob(files) => files,
            Self::Missing(_) => Vec::new(),
        }
    }
}

/// The folder that a glob starts from, and the rest of it.
pub fn split_at_wildcard(path: &str) -> Option<(&str, &str)> {
    let wildcard = path.find(['*', '?', '['])?;
    Some(path.split_at(path[..wildcard].rfind('/').map_or(0, |at| at + 1)))
}

/// The `glob` crate's own walk panics on a name that is not UTF-8, so only its matching is used.
pub struct Glob {
    whole: Pattern,
    /// The parts between slashes, up to the first `**`.
    parts: Vec<Pattern>,
    is_recursive: bool,
}

const LIKE_A_SHELL: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

impl Glob {
    pub fn new(text: &str) -> Result<Self, glob::PatternError> {
        let parts = text.split('/').take_while(|&part| part != "**").map(Pattern::new).collect::<Result<_, _>>()?;
        Ok(Self { whole: Pattern::new(text)?, parts, is_recursive: text.contains("**") })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.whole.matches_with(name, LIKE_A_SHELL)
    }

    /// Whether something so named, this deep, could match or hold a match.
    fn admits(&self, name: &str, depth: usize) -> bool {
        match self.parts.get(depth) {
            Some(part) => part.matches_with(name, LIKE_A_SHELL),
            None => self.is_recursive && !name.starts_with('.'),
        }
    }
}

struct Walk {
    glob: Option<Glob>,
    now: SystemTime,
    /// The device and inode of each folder above, because links can form a loop.
    ancestors: Vec<(u64, u64)>,
    files: Vec<Found>,
}

impl Walk {
    fn run(folder: &Path, glob: Option<Glob>, now: SystemTime) -> Result<Vec<Found>, Error> {
        let mut walk = Self { glob, now, ancestors: Vec::new(), files: Vec::new() };
        walk.visit(folder, "")?;
        walk.files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(walk.files)
    }

    fn visit(&mut self, folder: &Path, prefix: &str) -> Result<(), Error> {
        let Some(metadata) = unless_gone(fs::metadata(or_here(folder)), folder)? else { return Ok(()) };
        if self.ancestors.contains(&(metadata.dev(), metadata.ino())) {
            return Ok(());
        }
        let depth = self.ancestors.len();
        self.ancestors.push((metadata.dev(), metadata.ino()));
        for child in unless_gone(fs::read_dir(or_here(folder)), folder)?.into_iter().flatten() {
            let child = child.map_err(|error| Error::io(folder.display(), error))?;
            let os_name = child.file_name();
            let base = os_name.to_string_lossy();
            if !self.glob.as_ref().map_or(!base.starts_with('.'), |glob| glob.admits(&base, depth)) {
                continue;
            }
            let (path, name) = (folder.join(&os_name), format!("{prefix}{base}"));
            let is_link = child.file_type().is_ok_and(|kind| kind.is_symlink());
            let Some(metadata) = unless_gone(if is_link { fs::metadata(&path) } else { child.metadata() }, &path)?
            else {
                continue;
            };
            let glob = self.glob.as_ref();
            if metadata.is_dir() && glob.is_none_or(|glob| glob.is_recursive || depth + 1 < glob.parts.len()) {
                // With `path = '.'`, the topology would otherwise read its own commits.
                if !Folder::holds_state(&path) {
                    self.visit(&path, &format!("{name}/"))?;
                }
            } else if metadata.is_file() && glob.is_none_or(|glob| glob.matches(&name)) {
                self.files.push(Found::new(path, name, &metadata, self.now));
            }
        }
        self.ancestors.pop();
        Ok(())
    }
}

/// The folder of a bare file name is the empty path, which the system does not take.
pub fn or_here(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}

/// Files may be removed while they are being listed.
fn unless_gone<T>(outcome: io::Result<T>, path: &Path) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).map_err(|error| Error::io(or_here(path).display(), error)),
    }
}

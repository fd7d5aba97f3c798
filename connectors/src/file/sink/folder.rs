//! Where a sink's files go. Its marker and its staged files are in the hidden folder `.tine/IDENTITY`.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::Move;
use crate::Fault;
use crate::file::listing::or_here;
use crate::file::s3::{Address, Bucket};

const MARKER: &str = "marker";
const NEXT_MARKER: &str = "marker.staged";

pub trait Folder {
    fn read_marker(&mut self) -> Result<Option<Vec<u8>>, Fault>;

    /// Only if nobody else has written it since it was read. All that is staged is durable before it is.
    fn replace_marker(&mut self, bytes: Vec<u8>) -> Result<(), Fault>;

    fn stage(&self, name: &str, bytes: Vec<u8>) -> Result<(), Fault>;

    /// The names of the hidden files, but for the marker.
    fn staged(&self) -> Result<Vec<String>, Fault>;

    fn discard(&self, name: &str) -> Result<(), Fault>;

    /// Moves staged files into place, durably.
    fn reveal(&self, moves: &[Move]) -> Result<(), Fault>;
}

pub struct Local {
    root: PathBuf,
    hidden: PathBuf,
    /// The hidden folder, which is locked against a run on a copy of the state.
    lock: File,
}

/// A full disk may be cleared, but a wrong path stays wrong.
fn at<T>(path: &Path, action: impl FnOnce(&Path) -> io::Result<T>) -> Result<T, Fault> {
    use ErrorKind::{
        AlreadyExists, InvalidFilename, InvalidInput, NotADirectory, PermissionDenied, ReadOnlyFilesystem,
    };
    action(path).map_err(|error| {
        let message = format!("cannot write to {}: {error}", path.display());
        match error.kind() {
            AlreadyExists | InvalidFilename | InvalidInput | NotADirectory | PermissionDenied | ReadOnlyFilesystem => {
                Fault::Fatal(message)
            }
            _ => Fault::Outage(message),
        }
    })
}

fn sync(folder: &Path) -> Result<(), Fault> {
    at(or_here(folder), |folder| File::open(folder)?.sync_all())
}

/// Adds to `changed` each folder that gains an entry.
fn create(folder: &Path, changed: &mut BTreeSet<PathBuf>) -> Result<(), Fault> {
    let missing = folder.ancestors().take_while(|folder| !or_here(folder).exists());
    changed.extend(missing.filter_map(Path::parent).map(PathBuf::from));
    at(folder, |folder| fs::create_dir_all(folder))
}

impl Local {
    pub fn new(path: &str, identity: &str) -> Result<Self, Fault> {
        let (root, mut changed) = (PathBuf::from(path), BTreeSet::new());
        if root.is_file() {
            return Err(Fault::Fatal(format!("{path} is a file, and a sink needs a folder to write its files in")));
        }
        let hidden = root.join(".tine").join(identity);
        create(&hidden, &mut changed)?;
        changed.iter().try_for_each(|folder| sync(folder))?;
        let lock = at(&hidden, |hidden| File::open(hidden))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Fault::Outage(format!("another run of this sink is writing to {path}")));
        }
        Ok(Self { root, hidden, lock })
    }
}

impl Folder for Local {
    fn read_marker(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        at(&self.hidden.join(MARKER), |path| path.try_exists()?.then(|| fs::read(path)).transpose())
    }

    fn replace_marker(&mut self, bytes: Vec<u8>) -> Result<(), Fault> {
        self.stage(NEXT_MARKER, bytes)?;
        at(&self.hidden, |hidden| {
            self.lock.sync_all()?;
            fs::rename(hidden.join(NEXT_MARKER), hidden.join(MARKER))?;
            self.lock.sync_all()
        })
    }

    fn stage(&self, name: &str, bytes: Vec<u8>) -> Result<(), Fault> {
        // The name is left out of a fault, so that a lasting one is told once.
        at(&self.hidden, |hidden| {
            let mut file = File::create(hidden.join(name))?;
            file.write_all(&bytes).and_then(|()| file.sync_all())
        })
    }

    fn staged(&self) -> Result<Vec<String>, Fault> {
        let names = at(&self.hidden, |hidden| fs::read_dir(hidden)?.collect::<io::Result<Vec<_>>>())?;
        let names = names.iter().map(|file| file.file_name().display().to_string());
        Ok(names.filter(|name| name != MARKER && name != NEXT_MARKER).collect())
    }

    fn discard(&self, name: &str) -> Result<(), Fault> {
        at(&self.hidden.join(name), |path| fs::remove_file(path))
    }

    fn reveal(&self, moves: &[Move]) -> Result<(), Fault> {
        let mut changed = BTreeSet::new();
        for Move { staged, to } in moves {
            let to = self.root.join(to);
            let folder = to.parent().unwrap_or(&self.root);
            create(folder, &mut changed)?;
            changed.insert(folder.into());
            at(&to, |to| fs::rename(self.hidden.join(staged), to))?;
        }
        changed.iter().try_for_each(|folder| sync(folder))
    }
}

pub struct Remote {
    bucket: Bucket,
    /// These end in a slash, unless they are empty.
    root: String,
    hidden: String,
    marker_tag: Option<String>,
}

impl Remote {
    pub fn new(address: &Address, identity: &str) -> Result<Self, Fault> {
        let root = if address.key.is_empty() { String::new() } else { format!("{}/", address.key) };
        let remote =
            Self { bucket: address.connect()?, hidden: format!("{root}.tine/{identity}/"), root, marker_tag: None };
        // Some servers would make a misspelt bucket at the first write.
        remote.staged().map(|_| remote)
    }

    fn hidden(&self, name: &str) -> String {
        format!("{}{name}", self.hidden)
    }
}

impl Folder for Remote {
    fn read_marker(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        let (bytes, e_tag) = self.bucket.get(&self.hidden(MARKER))?.unzip();
        self.marker_tag = e_tag.flatten();
        Ok(bytes.map(Vec::from))
    }

    fn replace_marker(&mut self, bytes: Vec<u8>) -> Result<(), Fault> {
        self.marker_tag = self.bucket.swap(&self.hidden(MARKER), self.marker_tag.clone(), bytes)?;
        Ok(())
    }

    fn stage(&self, name: &str, bytes: Vec<u8>) -> Result<(), Fault> {
        self.bucket.put(&self.hidden(name), bytes)
    }

    fn staged(&self) -> Result<Vec<String>, Fault> {
        let objects = self.bucket.list(&self.hidden)?;
        let names = objects.iter().filter_map(|object| object.location.as_ref().strip_prefix(&self.hidden));
        Ok(names.filter(|name| *name != MARKER).map(Into::into).collect())
    }

    fn discard(&self, name: &str) -> Result<(), Fault> {
        self.bucket.delete(&self.hidden(name))
    }

    fn reveal(&self, moves: &[Move]) -> Result<(), Fault> {
        for Move { staged, to } in moves {
            let to = format!("{}{to}", self.root);
            // A second copy may get another ETag, which a reader would take for a change.
            if self.bucket.head(&to)?.is_none() {
                self.bucket.copy(&self.hidden(staged), &to)?;
            }
            self.discard(staged)?;
        }
        Ok(())
    }
}

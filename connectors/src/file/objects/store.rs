//! Lists and fetches objects, in a bucket or on the local disk.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::ObjectMeta;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::file::listing::{Glob, Listing, split_at_wildcard};
use crate::file::s3::{Address, Bucket};
use crate::input::read_at;
use crate::{Error, Fault};

/// How much of each end of a local file is hashed. The last holds the statistics of all of it.
const PRINT_BYTES: u64 = 1 << 20;
const MAGIC: &[u8] = b"PAR1";

#[derive(Clone)]
pub struct Object {
    /// Its whole path or URL.
    pub path: String,
    /// The path below the source's folder.
    pub name: String,
    pub size: u64,
    /// It stays the same only while the content does. Zero if that cannot be relied on yet.
    pub stamp: u64,
    key: OsString,
    e_tag: String,
}

pub struct Store {
    /// A local path, or the part of a URL after the bucket.
    pattern: String,
    bucket: Option<Arc<Bucket>>,
    is_parquet: bool,
}

/// An object whose bytes can be fetched.
#[derive(Clone)]
pub enum Opened {
    Local(Arc<File>, String),
    Remote(Arc<Bucket>, Object),
}

impl Opened {
    pub fn path(&self) -> &str {
        match self {
            Self::Local(_, path) | Self::Remote(_, Object { path, .. }) => path,
        }
    }

    pub fn read(&self, range: Range<u64>) -> Result<Bytes, Fault> {
        match self {
            _ if range.is_empty() => Ok(Bytes::new()),
            Self::Local(file, path) => {
                let (mut bytes, count) = (Vec::new(), (range.end - range.start) as usize);
                match read_at(file, range.start, count, &mut bytes).map_err(|error| local_fault(path, error))? {
                    length if length == count => Ok(bytes.into()),
                    _ => Err(Fault::outage(Error::Disturbed(path.clone()))),
                }
            }
            Self::Remote(bucket, object) => bucket.read(&object.key.to_string_lossy(), &object.e_tag, range),
        }
    }
}

/// A file that has gone is left to the next listing.
fn local_fault(path: &str, error: io::Error) -> Fault {
    let fault = if error.kind() == ErrorKind::NotFound { Fault::outage } else { Fault::fatal };
    fault(Error::io(path, error))
}

impl Store {
    pub fn connect(path: &str, address: Option<&Address>, is_parquet: bool) -> Result<Self, Fault> {
        let bucket = address.map(Address::connect).transpose()?.map(Arc::new);
        Ok(Self { pattern: address.map_or(path, |address| &address.key).into(), bucket, is_parquet })
    }

    /// In order of name.
    pub fn list(&self) -> Result<Vec<Object>, Fault> {
        let mut objects = match &self.bucket {
            Some(bucket) => self.list_bucket(bucket)?,
            None => self.list_folder()?,
        };
        // Writers of Parquet keep their own notes in `_SUCCESS`, `_metadata` and `_temporary`.
        let is_note = |part: &str| part.starts_with('_') && !part.contains('=');
        let is_named = |object: &Object| object.key == *self.pattern;
        objects.retain(|object| !self.is_parquet || is_named(object) || !object.name.split('/').any(is_note));
        objects.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(objects)
    }

    fn list_folder(&self) -> Result<Vec<Object>, Fault> {
        let files = Listing::of(&self.pattern).map_err(Fault::fatal)?.into_files().into_iter();
        let objects = files.map(|found| {
            let stamp = found.trusted_stamp().and_then(|stamp| postcard::to_stdvec(&stamp).ok());
            let (path, stamp) = (found.label(), stamp.map_or(0, |bytes| xxh3_64(&bytes)));
            Object { path, name: found.name, size: found.stamp.size, stamp, key: found.path, e_tag: String::new() }
        });
        Ok(objects.collect())
    }

    fn list_bucket(&self, bucket: &Bucket) -> Result<Vec<Object>, Fault> {
        let object = |meta: ObjectMeta, folder: &str| {
            let (key, e_tag) = (String::from(meta.location), meta.e_tag.unwrap_or_default());
            let version = if e_tag.is_empty() { meta.last_modified.to_rfc3339() } else { e_tag.replace('"', "") };
            let name = key.strip_prefix(folder).unwrap_or(&key).trim_start_matches('/').into();
            let stamp = xxh3_64_with_seed(version.as_bytes(), meta.size);
            Object { path: bucket.url(&key), name, size: meta.size, stamp, key: key.into(), e_tag }
        };
        // An empty object has no rows, and may stand for a folder.
        let has_content = |meta: &ObjectMeta| meta.size > 0;
        let (folder, glob) = match split_at_wildcard(&self.pattern) {
            Some((folder, rest)) => (folder, Some(rest)),
            None => (&*self.pattern, None),
        };
        let listed = bucket.list(folder)?;
        if listed.is_empty() && glob.is_none() && !folder.is_empty() {
            let parent = folder.rsplit_once('/').map_or("", |(parent, _)| parent);
            return Ok(bucket.head(folder)?.into_iter().filter(has_content).map(|meta| object(meta, parent)).collect());
        }
        let glob = Glob::new(glob.unwrap_or("**/*"))
            .map_err(|error| Fault::Fatal(format!("{}: not a valid glob: {}", bucket.url(&self.pattern), error.msg)))?;
        let objects = listed.into_iter().filter(has_content).map(|meta| object(meta, folder));
        Ok(objects.filter(|object| glob.matches(&object.name)).collect())
    }

    pub fn open(&self, object: &Object) -> Result<Opened, Fault> {
        Ok(match &self.bucket {
            Some(bucket) => Opened::Remote(bucket.clone(), object.clone()),
            None => {
                let file = File::open(&object.key).map_err(|error| local_fault(&object.path, error))?;
                Opened::Local(Arc::new(file), object.path.clone())
            }
        })
    }

    /// Names the content, wherever it is moved. `None` for a file that is still being written, or has just gone.
    pub fn print(&self, object: &Object) -> Result<Option<u64>, Fault> {
        if self.bucket.is_some() {
            return Ok(Some(object.stamp));
        }
        let (size, head_end) = (object.size, object.size.min(PRINT_BYTES));
        let ends = self.open(object).and_then(|file| {
            Ok((
                file.read(0..head_end)?,
                file.read(size.saturating_sub(PRINT_BYTES).max(head_end.saturating_sub(4))..size)?,
            ))
        });
        let (head, tail) = match ends {
            Err(Fault::Outage(_)) => return Ok(None),
            ends => ends?,
        };
        if !MAGIC.starts_with(&head[..head.len().min(MAGIC.len())]) {
            return Err(Fault::Fatal(format!("{} is not a Parquet file", object.path)));
        }
        let is_whole = size > 2 * MAGIC.len() as u64 && tail.ends_with(MAGIC);
        Ok(is_whole.then(|| xxh3_64_with_seed(&tail, xxh3_64_with_seed(&head, size))))
    }
}

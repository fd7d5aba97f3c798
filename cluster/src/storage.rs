//! The folder or bucket that all nodes share. An object is written once, whole, and is durable when that returns.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, WriteMultipart};
use tine_connectors::{Fault, S3Address, s3_fault};

use crate::{Background, Error, Result};

/// S3 takes at most 10,000 parts, which makes the largest run 160 GB.
const PART_BYTES: u64 = 16 << 20;
const REQUESTS_AT_ONCE: usize = 16;
/// The object, and the path in ZooKeeper, that holds the cluster's id.
pub(crate) const MARK: &str = "cluster";

#[derive(Clone)]
pub struct Storage {
    url: String,
    objects: Arc<dyn ObjectStore>,
    /// A folder can be unmounted, and its objects are then away, not gone.
    folder: Option<std::path::PathBuf>,
    background: Background,
}

impl Storage {
    pub(crate) fn open(url: &str, background: Background) -> Result<Self> {
        let refuse = |why: &dyn std::fmt::Display| Error::Refused(format!("cannot use the storage {url}: {why}"));
        let folder = url.strip_prefix("file://").filter(|path| path.starts_with('/')).map(std::path::PathBuf::from);
        let objects: Arc<dyn ObjectStore> = match (&folder, S3Address::of_url(url).map_err(|it| refuse(&it))?) {
            (Some(folder), _) => {
                let mut private = std::fs::DirBuilder::new();
                std::os::unix::fs::DirBuilderExt::mode(private.recursive(true), 0o700);
                private.create(folder).map_err(|error| refuse(&error))?;
                Arc::new(LocalFileSystem::new_with_prefix(folder).map_err(|error| refuse(&error))?.with_fsync(true))
            }
            (_, Some(address)) => Arc::new(PrefixStore::new(address.store().map_err(|it| refuse(&it))?, address.key)),
            _ => return Err(refuse(&"it must be like file:///shared/folder or s3://bucket/folder")),
        };
        Ok(Self { url: url.trim_end_matches('/').into(), objects, folder, background })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    fn call<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        name: &str,
        call: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> Result<T> {
        let (url, is_away) = (format!("{}/{name}", self.url), |folder: &std::path::Path| !folder.join(MARK).exists());
        // Writing would make the folders anew, on whatever disk lies under the mount point.
        if name != MARK && self.folder.as_deref().is_some_and(is_away) {
            return Err(Error::Outage(format!("the storage {} is away", self.url)));
        }
        self.background.wait(call(self.objects.clone(), name.into())).map_err(|error| match s3_fault(&url, &error) {
            _ if self.folder.as_deref().is_some_and(is_away) => Error::Outage(format!("{url}: {error}")),
            _ if matches!(error, object_store::Error::NotFound { .. }) => Error::Refused(format!("{url} is missing")),
            Fault::Outage(cause) => Error::Outage(cause),
            Fault::Fatal(cause) => Error::Refused(cause),
        })
    }

    pub fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.call(name, async move |objects, path| objects.put(&path, bytes.into()).await.map(drop))
    }

    /// Like [`put`](Self::put), for a range of a file, which is read a part at a time.
    pub fn upload(&self, name: &str, file: Arc<File>, range: Range<u64>) -> Result<()> {
        let read = move |start: u64| {
            let mut part = vec![0; PART_BYTES.min(range.end - start) as usize];
            tokio::task::block_in_place(|| file.read_exact_at(&mut part, start))
                .map(|()| Bytes::from(part))
                .map_err(|error| object_store::Error::Generic { store: "disk", source: error.into() })
        };
        self.call(name, async move |objects, path| {
            if range.end - range.start <= PART_BYTES {
                return objects.put(&path, read(range.start)?.into()).await.map(drop);
            }
            let mut upload =
                WriteMultipart::new_with_chunk_size(objects.put_multipart(&path).await?, PART_BYTES as usize);
            for start in range.step_by(PART_BYTES as usize) {
                upload.wait_for_capacity(2).await?;
                upload.put(read(start)?);
            }
            upload.finish().await.map(drop)
        })
    }

    pub fn get(&self, name: &str) -> Result<Option<Bytes>> {
        self.call(name, async move |objects, path| match objects.get(&path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => found?.bytes().await.map(Some),
        })
    }

    /// Each must exist.
    pub(crate) fn get_all(&self, folder: &str, names: Vec<String>) -> Result<Vec<Bytes>> {
        self.call(folder, async move |objects, folder| {
            let get = |name: String| {
                let (objects, path) = (objects.clone(), folder.clone().join(name));
                async move { objects.get(&path).await?.bytes().await }
            };
            futures::stream::iter(names).map(get).buffered(REQUESTS_AT_ONCE).try_collect().await
        })
    }

    pub fn read(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        self.call(name, async move |objects, path| objects.get_range(&path, range).await)
    }

    /// The whole name of each object below a folder.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.call(folder, async move |objects, path| {
            objects.list(Some(&path)).map_ok(|it| it.location.into()).try_collect().await
        })
    }

    /// One that is gone already is no error.
    pub fn delete(&self, names: Vec<String>) -> Result<()> {
        self.call("", async move |objects, _| {
            let paths = futures::stream::iter(names).map(|name| Ok(name.into())).boxed();
            let is_news =
                |it: &Result<_, _>| std::future::ready(!matches!(it, Err(object_store::Error::NotFound { .. })));
            objects.delete_stream(paths).filter(is_news).try_for_each(async |_| Ok(())).await
        })
    }
}

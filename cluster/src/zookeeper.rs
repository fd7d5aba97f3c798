//! ZooKeeper, through one session after another. Only holders of the token can read or write what is below `/tine`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zookeeper_client::{self as zk, Acls, AddWatchMode, Client, CreateMode, CreateOptions, EventType};

use crate::records::FOLDERS;
use crate::{Background, Error, Picture, Posted, Record, Result, Retry, Secret, Warn, patiently};

/// A node that is silent for this long is taken to be gone. Servers allow no less than two ticks, which is usually 4 s.
const SESSION_TIMEOUT: Duration = Duration::from_secs(6);
const RECONNECT_DELAY: Duration = Duration::from_millis(200);
const ROOT: &str = "/tine";
const RECORDS: &str = "/tine/records";
const LASTING: CreateOptions = CreateMode::Persistent.with_acls(Acls::creator_all());
const PASSING: CreateOptions = CreateMode::Ephemeral.with_acls(Acls::creator_all());
/// How a version-checked write is refused.
const OVERTAKEN: [zk::Error; 2] = [zk::Error::BadVersion, zk::Error::NoNode];

pub type Version = i32;

#[derive(Clone)]
pub struct ZooKeeper(Arc<Shared>);

struct Shared {
    ensemble: String,
    credentials: String,
    background: Background,
    client: Mutex<Option<Client>>,
    /// What each new session announces again, by path.
    announced: tokio::sync::Mutex<BTreeMap<String, Vec<u8>>>,
    picture: Mutex<Arc<Picture>>,
    changed: Condvar,
}

fn path_of<R: Record>(key: &str) -> String {
    format!("records/{}/{key}", R::FOLDER)
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("records hold only numbers and text")
}

/// `None` for one of the `expected` refusals.
fn unless<T>(expected: &[zk::Error], outcome: Result<T, zk::Error>) -> Result<Option<T>, zk::Error> {
    outcome.map(Some).or_else(|error| if expected.contains(&error) { Ok(None) } else { Err(error) })
}

impl ZooKeeper {
    pub(crate) fn connect(ensemble: &str, secret: &Secret, background: Background, warn: Warn) -> Result<Self> {
        let (ensemble, credentials) = (ensemble.into(), format!("tine:{}", secret.derive("zookeeper")));
        let (client, announced, picture, changed) = Default::default();
        let shared = Arc::new(Shared { ensemble, credentials, background, client, announced, picture, changed });
        let first = patiently("the cluster", &warn, || {
            let opening = shared.clone();
            shared.background.wait(async move { opening.open().await }).map_err(|error| shared.error(error))
        })?;
        shared.background.0.spawn(shared.clone().keep(first, warn));
        Ok(Self(shared))
    }

    pub fn picture(&self) -> Arc<Picture> {
        self.0.picture.lock().clone()
    }

    /// Waits for at most `patience` until there is a newer picture than `seen`, and gives the latest.
    pub fn picture_after(&self, seen: &Arc<Picture>, patience: Duration) -> Arc<Picture> {
        let mut picture = self.0.picture.lock();
        self.0.changed.wait_while_for(&mut picture, |picture| Arc::ptr_eq(picture, seen), patience);
        picture.clone()
    }

    /// Keeps a record posted for as long as this process is in touch. It replaces any under that key.
    pub fn announce<R: Record>(&self, key: &str, record: &R) -> Result<()> {
        let (shared, path, data) = (self.0.clone(), format!("{ROOT}/{}", path_of::<R>(key)), json(record));
        self.call(async move |client| {
            let mut announced = shared.announced.lock().await;
            announced.insert(path.clone(), data.clone());
            post(&client, &path, &data).await
        })
    }

    /// Removes a record, announced or not.
    pub fn remove<R: Record>(&self, key: &str) -> Result<()> {
        self.remove_at(&path_of::<R>(key))
    }

    /// Unlike a picture, it shows every write that has been made.
    pub fn read<R: Record>(&self, key: &str) -> Result<Option<(R, Version)>> {
        self.read_at(&path_of::<R>(key))
    }

    /// Likewise.
    pub fn keys<R: Record>(&self) -> Result<Vec<String>> {
        self.children_of(&format!("records/{}", R::FOLDER))
    }

    pub(crate) fn children_of(&self, path: &str) -> Result<Vec<String>> {
        let path = format!("{ROOT}/{path}");
        self.call(async move |client| client.sync(&path).await.and(client.list_children(&path).await))
    }

    /// False if the key is taken.
    pub fn create<R: Record>(&self, key: &str, record: &R) -> Result<bool> {
        self.create_at(&path_of::<R>(key), record)
    }

    /// Writes only if the record is still at `version`, and gives the new one.
    pub fn swap<R: Record>(&self, key: &str, record: &R, version: Version) -> Result<Option<Version>> {
        self.swap_at(&path_of::<R>(key), record, version)
    }

    /// False unless the record was still at `version`.
    pub fn remove_unchanged<R: Record>(&self, key: &str, version: Version) -> Result<bool> {
        let path = format!("{ROOT}/{}", path_of::<R>(key));
        self.call(async move |client| unless(&OVERTAKEN, client.delete(&path, Some(version)).await))
            .map(|removed| removed.is_some())
    }

    pub(crate) fn read_at<T: DeserializeOwned>(&self, path: &str) -> Result<Option<(T, Version)>> {
        let full = format!("{ROOT}/{path}");
        let found = self.call(async move |client| {
            client.sync(ROOT).await?;
            unless(&[zk::Error::NoNode], client.get_data(&full).await)
        })?;
        let unreadable = |error| Error::Refused(format!("{ROOT}/{path} in ZooKeeper cannot be read: {error}"));
        found.map(|(data, stat)| Ok((serde_json::from_slice(&data).map_err(unreadable)?, stat.version))).transpose()
    }

    pub(crate) fn create_at(&self, path: &str, value: &impl Serialize) -> Result<bool> {
        let (path, data) = (format!("{ROOT}/{path}"), json(value));
        self.call(async move |client| unless(&[zk::Error::NodeExists], client.create(&path, &data, &LASTING).await))
            .map(|created| created.is_some())
    }

    pub(crate) fn swap_at(&self, path: &str, value: &impl Serialize, version: Version) -> Result<Option<Version>> {
        let (path, data) = (format!("{ROOT}/{path}"), json(value));
        self.call(async move |client| {
            let written = client.set_data(&path, &data, Some(version)).await;
            unless(&OVERTAKEN, written.map(|stat| stat.version))
        })
    }

    /// Swaps a record and the value at `path`, both or neither. Says which.
    pub(crate) fn swap_both<R: Record>(
        &self,
        (key, record, version): (&str, &R, Version),
        (path, value, path_version): (&str, &impl Serialize, Version),
    ) -> Result<bool> {
        let writes = [(path_of::<R>(key), json(record), version), (path.into(), json(value), path_version)];
        self.call(async move |client| {
            let mut writer = client.new_multi_writer();
            for (path, data, version) in &writes {
                writer.add_set_data(&format!("{ROOT}/{path}"), data, Some(*version))?;
            }
            unless(&OVERTAKEN, writer.commit().await.map_err(Into::into)).map(|written| written.is_some())
        })
    }

    pub(crate) fn remove_at(&self, path: &str) -> Result<()> {
        let (shared, path) = (self.0.clone(), format!("{ROOT}/{path}"));
        let forgetting = (shared.clone(), path.clone());
        shared.background.wait(async move { forgetting.0.announced.lock().await.remove(&forgetting.1) });
        self.call(async move |client| unless(&[zk::Error::NoNode], client.delete(&path, None).await).map(drop))
    }

    fn call<T: Send + 'static, F: Future<Output = Result<T, zk::Error>> + Send + 'static>(
        &self,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T> {
        let client = self.0.client.lock().clone().ok_or(zk::Error::ConnectionLoss);
        client.and_then(|client| self.0.background.wait(call(client))).map_err(|error| self.0.error(error))
    }
}

async fn post(client: &Client, path: &str, data: &[u8]) -> Result<(), zk::Error> {
    match client.check_stat(path).await? {
        Some(stat) if stat.ephemeral_owner == client.session_id().0 => {
            client.set_data(path, data, None).await.map(drop)
        }
        _ => {
            unless(&[zk::Error::NoNode], client.delete(path, None).await)?;
            client.create(path, data, &PASSING).await.map(drop)
        }
    }
}

impl Shared {
    fn error(&self, error: zk::Error) -> Error {
        let at = format!("ZooKeeper at {}", self.ensemble);
        match error {
            zk::Error::NoAuth => Error::Refused(format!("{at} holds a cluster with another TINE_TOKEN")),
            zk::Error::BadArguments(why) => Error::Refused(format!("{at}: {why}")),
            error => Error::Outage(format!("{at}: {error}")),
        }
    }

    /// Begins a session, and takes its first picture.
    async fn open(&self) -> Result<(Client, zk::PersistentWatcher), zk::Error> {
        // A chroot is made here too, so that several clusters can share an ensemble.
        let (servers, chroot) = self.ensemble.split_at(self.ensemble.find('/').unwrap_or(self.ensemble.len()));
        let connector = Client::connector().with_session_timeout(SESSION_TIMEOUT);
        let client = connector.with_auth("digest", self.credentials.as_bytes()).connect(servers).await?;
        for folder in FOLDERS.iter().map(|folder| format!("{RECORDS}/{folder}")).chain([format!("{ROOT}/heads")]) {
            client.mkdir(&format!("{}{folder}", chroot.trim_end_matches('/')), &LASTING).await?;
        }
        let client = client.chroot(if chroot.is_empty() { "/" } else { chroot }.to_owned());
        let client = client.map_err(|_| zk::Error::BadArguments(&"the path after its port is not valid"))?;
        let watcher = client.watch(RECORDS, AddWatchMode::PersistentRecursive).await?;
        let announced = self.announced.lock().await;
        for (path, data) in announced.iter() {
            post(&client, path, data).await?;
        }
        *self.client.lock() = Some(client.clone());
        drop(announced);
        self.survey(&client).await.map(|()| (client, watcher))
    }

    async fn keep(self: Arc<Self>, first: (Client, zk::PersistentWatcher), warn: Warn) {
        let (mut session, mut retry) = (Ok(first), Retry::new("the cluster".into(), warn));
        loop {
            let ended = match session {
                Ok((client, watcher)) => {
                    retry.succeeded();
                    self.follow(&client, watcher).await
                }
                Err(error) => error,
            };
            *self.client.lock() = None;
            self.redraw(|picture| picture.current_since = None);
            retry.failed(&self.error(ended).to_string());
            tokio::time::sleep(RECONNECT_DELAY).await;
            session = self.open().await;
        }
    }

    /// Keeps the picture current until the session ends.
    async fn follow(&self, client: &Client, mut watcher: zk::PersistentWatcher) -> zk::Error {
        loop {
            let event = watcher.changed().await;
            let outcome = match (event.event_type, event.session_state) {
                (EventType::Session, state) if state.is_terminated() => return zk::Error::SessionExpired,
                // Changes that were made in between are not told, and the client does not set a persistent watch again.
                (EventType::Session, zk::SessionState::SyncConnected) => {
                    let renewed = client.watch(RECORDS, AddWatchMode::PersistentRecursive).await;
                    renewed.map(|renewed| watcher = renewed).and(self.survey(client).await)
                }
                (EventType::Session, _) => Err(zk::Error::ConnectionLoss),
                _ => self.refresh(client, event.path.strip_prefix(RECORDS).unwrap_or_default()).await,
            };
            match outcome {
                Ok(()) => {}
                Err(zk::Error::ConnectionLoss) => self.redraw(|picture| picture.current_since = None),
                Err(error) => return error,
            }
        }
    }

    async fn survey(&self, client: &Client) -> Result<(), zk::Error> {
        let mut paths = Vec::new();
        for folder in FOLDERS {
            let keys = client.list_children(&format!("{RECORDS}/{folder}")).await?;
            paths.extend(keys.iter().map(|key| format!("{folder}/{key}")));
        }
        let found = futures::future::try_join_all(paths.iter().map(|path| fetch(client, path))).await?;
        let records = paths.into_iter().zip(found).filter_map(|(path, posted)| Some((path, posted?))).collect();
        self.redraw(|picture| *picture = Picture { records, current_since: Some(Instant::now()) });
        Ok(())
    }

    async fn refresh(&self, client: &Client, path: &str) -> Result<(), zk::Error> {
        let path = path.trim_start_matches('/');
        let found = fetch(client, path).await?;
        self.redraw(|picture| match found {
            Some(posted) => _ = picture.records.insert(path.into(), posted),
            None => _ = picture.records.remove(path),
        });
        Ok(())
    }

    fn redraw(&self, change: impl FnOnce(&mut Picture)) {
        change(Arc::make_mut(&mut self.picture.lock()));
        self.changed.notify_all();
    }
}

async fn fetch(client: &Client, path: &str) -> Result<Option<Posted<Vec<u8>>>, zk::Error> {
    let Some((_, key)) = path.split_once('/') else { return Ok(None) };
    let found = unless(&[zk::Error::NoNode], client.get_data(&format!("{RECORDS}/{path}")).await)?;
    Ok(found.map(|(record, stat)| Posted { key: key.into(), record, version: stat.version, created: stat.czxid }))
}

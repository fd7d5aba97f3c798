//! The `file` sink.
//!
//! Files are staged under hidden names. Writing the marker, which lists them, commits them; they are then moved into
//! place. A new connection finishes the moves that the marker lists, and deletes any other staged file.

mod folder;
mod layout;
mod partitions;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tine_state::Txid;

use super::s3::{self, Address};
use crate::options::{Options, own};
use crate::service::Service;
use crate::sink::Outlet;
use crate::{Fault, Gathering, Marker, Pieces, Publisher, SinkSpec, SpecError};
use folder::{Folder, Local, Remote};
use layout::Layout;
use partitions::{Gathered, Partitioning};

const FILE_BYTES: usize = 64 << 20;
const FILE_BYTES_MAX: usize = 256 << 20;
const ROLL_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) const SERVICE: Service = Service {
    names: &["file", "filesystem"],
    options: &s3::with_options![
        own(&["path"]),
        own(&["partition_by", "partitioned_by"]),
        own(&["sink.rolling-policy.file-size", "file_size"]),
        own(&["sink.rolling-policy.rollover-interval", "roll_interval"]),
        own(&["compression", "parquet.compression"]),
    ],
    inlet: None,
    outlet: Some(|spec, options| Ok(Arc::new(Files::new(spec, options)?))),
};

#[derive(Clone)]
struct Files {
    path: String,
    address: Option<Address>,
    layout: Arc<Layout>,
    partitioning: Arc<Partitioning>,
    gathering: Gathering,
}

impl Files {
    fn new(spec: &SinkSpec, options: &Options) -> Result<Self, SpecError> {
        let path = options.required("path", "out")?;
        let address = Address::new(path, options)?;
        let path = path.strip_prefix("file://").unwrap_or(path);
        if path.is_empty() || address.is_none() && path.contains("://") {
            return Err(options.error("path", "the path must be a local folder, or begin with s3://"));
        }
        let bytes = options.parse("sink.rolling-policy.file-size", "a size of at most '256 MB'", |text| {
            parse_size(text).filter(|bytes| (1..=FILE_BYTES_MAX).contains(bytes))
        })?;
        let patience = options.duration("sink.rolling-policy.rollover-interval")?.unwrap_or(ROLL_INTERVAL);
        Ok(Self {
            path: path.into(),
            address,
            layout: Arc::new(Layout::new(spec, options, path)?),
            partitioning: Arc::new(Partitioning::new(spec, options)?),
            gathering: Gathering { bytes: bytes.unwrap_or(FILE_BYTES), patience },
        })
    }
}

fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim().to_ascii_lowercase();
    let count = text.trim_end_matches(|c: char| !c.is_ascii_digit());
    let shift = match text[count.len()..].trim() {
        "" | "b" | "bytes" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        _ => return None,
    };
    count.parse::<usize>().ok()?.checked_mul(1 << shift)
}

impl Outlet for Files {
    fn connect(&self, identity: &str) -> Result<Box<dyn Publisher>, Fault> {
        let folder: Box<dyn Folder> = match &self.address {
            Some(address) => Box::new(Remote::new(address, identity)?),
            None => Box::new(Local::new(&self.path, identity)?),
        };
        let connection = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Ok(Box::new(Writer { sink: self.clone(), identity: identity.into(), connection, folder }))
    }

    fn gathering(&self) -> Option<Gathering> {
        Some(self.gathering)
    }
}

/// What the marker's file holds.
#[derive(Default, Serialize, Deserialize)]
struct Commit {
    through: Option<Txid>,
    /// Makes each connection's marker differ from the last one's.
    connection: u64,
    moves: Vec<Move>,
}

#[derive(Serialize, Deserialize)]
struct Move {
    staged: String,
    /// Below the sink's folder.
    to: String,
}

struct Writer {
    sink: Files,
    identity: String,
    connection: u64,
    folder: Box<dyn Folder>,
}

impl Writer {
    fn write_marker(&mut self, commit: &Commit) -> Result<(), Fault> {
        self.folder.replace_marker(serde_json::to_vec(commit).map_err(Fault::fatal)?)
    }

    fn stage(&self, gathered: Gathered, through: Txid, moves: &mut Vec<Move>) -> Result<(), Fault> {
        for (partition, rows) in gathered.partitions() {
            let (number, extension) = (moves.len(), &self.sink.layout.extension);
            let staged = format!("{:x}-{through}-{number}.staged", self.connection);
            self.folder.stage(&staged, self.sink.layout.encode(rows)?)?;
            let to = format!("{partition}part-{}-{through:012}-{number:06}.{extension}", self.identity);
            moves.push(Move { staged, to });
        }
        Ok(())
    }
}

impl Publisher for Writer {
    fn marker(&mut self) -> Result<Marker, Fault> {
        let earlier = self.folder.read_marker()?.map(|bytes| serde_json::from_slice::<Commit>(&bytes)).transpose();
        let damaged = |error| Fault::Fatal(format!("the marker in {}/.tine is damaged: {error}", self.sink.path));
        let commit = Commit { connection: self.connection, ..earlier.map_err(damaged)?.unwrap_or_default() };
        // Listed first, or they could be those of a later connection, which a replaced coordinator would then delete.
        let staged: BTreeSet<_> = self.folder.staged()?.into_iter().collect();
        // An earlier connection's marker may still be on its way. After this it is refused, so its files can go.
        self.write_marker(&commit)?;
        let unfinished: Vec<_> = commit.moves.into_iter().filter(|it| staged.contains(&it.staged)).collect();
        self.folder.reveal(&unfinished)?;
        let revealed: HashSet<_> = unfinished.iter().map(|it| &it.staged).collect();
        staged.iter().filter(|name| !revealed.contains(name)).try_for_each(|name| self.folder.discard(name))?;
        Ok(commit.through.map_or(Marker::Absent, Marker::Through))
    }

    /// The folder itself makes sure that the marker is as this connection left it.
    fn publish(&mut self, _: Marker, through: Txid, pieces: Pieces) -> Result<(), Fault> {
        let (mut gathered, mut moves) = (Gathered::default(), Vec::new());
        for piece in pieces {
            gathered.add(piece?, &self.sink.partitioning);
            if gathered.bytes >= self.sink.gathering.bytes {
                self.stage(std::mem::take(&mut gathered), through, &mut moves)?;
            }
        }
        self.stage(gathered, through, &mut moves)?;
        let commit = Commit { through: Some(through), connection: self.connection, moves };
        self.write_marker(&commit)?;
        self.folder.reveal(&commit.moves)
    }
}

#[cfg(test)]
mod tests;

//! Backups, in a format that depends on neither sled nor the layout of runs.
//!
//! ```text
//! backup = "tine backup\n" version:u32 frame*
//! frame  = kind:u8 length:u32 payload checksum:u64
//! ```
//!
//! Fixed-width numbers are little-endian. A checksum is the XXH3 of its frame's kind, length and
//! payload, seeded with the checksum before it, or for the first with the version.
//!
//! | Kind | Payload |
//! |---|---|
//! | `T` | A topology begins: its txid, its name |
//! | `S` | A state of it begins: its id, its horizon |
//! | `E` | Live entries of that state, in order. Each is key, suffix, expiry, weight; a weight of 0 is followed by a value |
//! | `Z` | The end |
//!
//! In payloads, numbers are LEB128 (zigzag if signed), and bytes follow their length.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::disk::sync_folder;
use crate::error::During;
use crate::{
    Entry, Error, FORMAT_VERSION, Key, Keyed, Ledger, NEVER, Result, Snapshot, StateId, Store, Txid, Value, varint,
};

const MAGIC: &[u8; 12] = b"tine backup\n";
const FRAME_BYTES: usize = 1 << 20;

struct Frames<F> {
    file: F,
    checksum: u64,
    name: String,
}

impl<F: Write> Frames<F> {
    fn write(&mut self, kind: u8, payload: &[u8]) -> Result<()> {
        let frame = [&[kind][..], &(payload.len() as u32).to_le_bytes(), payload].concat();
        self.checksum = xxh3_64_with_seed(&frame, self.checksum);
        self.file
            .write_all(&frame)
            .and_then(|()| self.file.write_all(&self.checksum.to_le_bytes()))
            .during(|| format!("write {}", self.name))
    }

    fn write_topology(&mut self, name: &str, snapshot: &Snapshot) -> Result<()> {
        let mut payload = Vec::new();
        varint::write(&mut payload, snapshot.txid());
        varint::write_bytes(&mut payload, name.as_bytes());
        self.write(b'T', &std::mem::take(&mut payload))?;
        for id in snapshot.state_ids() {
            varint::write(&mut payload, id.0);
            varint::write_signed(&mut payload, snapshot.horizon(id));
            self.write(b'S', &std::mem::take(&mut payload))?;
            let mut reader = snapshot.reader(id);
            reader.scan(0..=u64::MAX)?;
            while let Some(entry) = reader.next_entry()? {
                write_entry(&mut payload, &entry);
                if payload.len() >= FRAME_BYTES {
                    self.write(b'E', &std::mem::take(&mut payload))?;
                }
            }
            self.write(b'E', &std::mem::take(&mut payload))?;
        }
        Ok(())
    }
}

/// An expiry is written as its distance before "never", which makes the usual one a single byte.
fn write_entry(out: &mut Vec<u8>, entry: &Entry) {
    varint::write_bytes(out, entry.key.bytes);
    varint::write_bytes(out, entry.suffix);
    varint::write(out, NEVER.wrapping_sub(entry.expires) as u64);
    varint::write_signed(out, if let Value::Add(weight) = entry.value { weight } else { 0 });
    if let Value::Put(value) = entry.value {
        varint::write_bytes(out, value);
    }
}

fn read_entry<'a>(input: &mut &'a [u8]) -> Option<Entry<'a>> {
    let (key, suffix) = (Key::new(varint::read_bytes(input)?), varint::read_bytes(input)?);
    let (expires, weight) = (NEVER.wrapping_sub(varint::read(input)? as i64), varint::read_signed(input)?);
    Some(Entry {
        key,
        suffix,
        expires,
        value: if weight == 0 { Value::Put(varint::read_bytes(input)?) } else { Value::Add(weight) },
    })
}

impl<F: Read> Frames<F> {
    fn bad(&self, why: &str) -> Error {
        Error::BadBackup(format!("{} {why}", self.name))
    }

    fn take(&mut self, len: usize, out: &mut Vec<u8>) -> Result<()> {
        let read = self.file.by_ref().take(len as u64).read_to_end(out).during(|| format!("read {}", self.name))?;
        if read == len { Ok(()) } else { Err(self.bad("is cut short")) }
    }

    fn read(&mut self) -> Result<(u8, Vec<u8>)> {
        let (mut frame, mut checksum) = (Vec::new(), Vec::new());
        self.take(5, &mut frame)?;
        self.take(u32::from_le_bytes([frame[1], frame[2], frame[3], frame[4]]) as usize, &mut frame)?;
        self.take(8, &mut checksum)?;
        self.checksum = xxh3_64_with_seed(&frame, self.checksum);
        if checksum == self.checksum.to_le_bytes() {
            Ok((frame[0], frame.split_off(5)))
        } else {
            Err(self.bad("fails its checksum"))
        }
    }

    fn read_into(&mut self, ledger_of: &mut dyn FnMut(&str) -> Result<Ledger>) -> Result<()> {
        let mut head = Vec::new();
        let version =
            self.take(MAGIC.len() + 4, &mut head).ok().and_then(|()| head.strip_prefix(MAGIC)?.try_into().ok());
        match u32::from_le_bytes(version.ok_or_else(|| self.bad("is not a Tine backup"))?) {
            newer if newer > FORMAT_VERSION => return Err(Error::NewerFormat(newer)),
            version => self.checksum = version.into(),
        }
        let (mut topology, mut state): (Option<(Ledger, Txid)>, Option<Keyed>) = (None, None);
        loop {
            let (kind, payload) = self.read()?;
            if let (Some((ledger, txid)), b'S' | b'T' | b'Z') = (&topology, kind) {
                state.take().map_or(Ok(()), |state| ledger.prepare(state))?;
                if kind != b'S' {
                    ledger.decide(*txid)?;
                }
            }
            let input = &mut payload.as_slice();
            if kind == b'T'
                && let Some((txid, name)) = varint::read(input).zip(varint::read_bytes(input))
            {
                topology = Some((ledger_of(&String::from_utf8_lossy(name))?, txid));
                continue;
            }
            let mut understand = || {
                match kind {
                    b'S' => {
                        let (ledger, txid) = topology.as_ref()?;
                        state
                            .insert(ledger.begin(StateId(varint::read(input)?), *txid))
                            .expire_through(varint::read_signed(input)?);
                    }
                    b'E' => {
                        while !input.is_empty() {
                            state.as_mut()?.write(&read_entry(input)?);
                        }
                    }
                    _ => return (kind == b'Z').then_some(true),
                }
                Some(false)
            };
            if understand().ok_or_else(|| self.bad("has a frame that cannot be decoded"))? {
                return Ok(());
            }
        }
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl Store {
    /// Writes each topology as it is at one txid, to a new file.
    pub fn backup(&self, path: &Path) -> Result<()> {
        Self::save_backup(path, |out| self.write_backup(out, &path.display().to_string()))
    }

    /// `name` is what errors call `out`.
    pub fn write_backup(&self, out: &mut dyn Write, name: &str) -> Result<()> {
        let snapshot = |name: String| Ok((self.ledger(&name).snapshot(), name));
        Self::write_backup_of(self.topologies().into_iter().map(snapshot), out, name)
    }

    /// The same for topologies from several stores.
    pub fn write_backup_of(
        mut topologies: impl Iterator<Item = Result<(Arc<Snapshot>, String)>>,
        out: &mut dyn Write,
        name: &str,
    ) -> Result<()> {
        out.write_all(&[&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat()).during(|| format!("write {name}"))?;
        let mut frames = Frames { file: out, checksum: FORMAT_VERSION.into(), name: name.into() };
        topologies.try_for_each(|it| it.and_then(|(snapshot, name)| frames.write_topology(&name, &snapshot)))?;
        frames.write(b'Z', &[])
    }

    /// Puts what `fill` writes in a new file that appears only when it is complete.
    pub fn save_backup<E: From<Error>>(
        path: &Path,
        fill: impl FnOnce(&mut dyn Write) -> Result<(), E>,
    ) -> Result<(), E> {
        let action = || format!("write {}", path.display());
        if path.exists() {
            let refusal =
                io::Error::new(io::ErrorKind::AlreadyExists, "it exists already, and a backup replaces nothing");
            return Err(Error::io(action(), refusal).into());
        }
        let mut unfinished = BufWriter::new(tempfile::NamedTempFile::new_in(parent(path)).during(action)?);
        fill(&mut unfinished)?;
        let written = unfinished.into_inner().map_err(io::IntoInnerError::into_error).during(action)?;
        written.as_file().sync_all().during(action)?;
        written.persist_noclobber(path).map_err(|failure| failure.error).during(action)?;
        Ok(sync_folder(parent(path))?)
    }

    /// Commits each topology of a backup to the empty ledger that is given for its name.
    pub fn read_backup(file: impl Read, name: String, mut ledger_of: impl FnMut(&str) -> Result<Ledger>) -> Result<()> {
        Frames { file, checksum: 0, name }.read_into(&mut ledger_of)
    }

    /// Makes `folder`, which must be new or empty, from a backup. It appears only when it is complete.
    pub fn restore(backup: &Path, folder: &Path) -> Result<()> {
        let action = || format!("restore into {}", folder.display());
        if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(io::Error::new(
                io::ErrorKind::DirectoryNotEmpty,
                "it is not empty, and a restore replaces nothing",
            ))
            .during(action);
        }
        let name = backup.display().to_string();
        let file = BufReader::new(File::open(backup).during(|| format!("read {name}"))?);
        let mut unfinished = std::fs::create_dir_all(parent(folder))
            .and_then(|()| tempfile::tempdir_in(parent(folder)))
            .during(action)?;
        Self::open(unfinished.path()).and_then(|store| Self::read_backup(file, name, |name| Ok(store.ledger(name))))?;
        std::fs::rename(unfinished.path(), folder).during(action)?;
        unfinished.disable_cleanup(true);
        sync_folder(parent(folder))
    }
}

//! Tine's storage: keyed state in immutable sorted runs, committed atomically through sled.
//!
//! A [`Store`] is one state folder and holds a [`Ledger`] for each topology. During a txid an
//! operator reads and writes a [`Keyed`] state, the ledger *prepares* what it wrote, and one
//! write *decides* the txid for every state at once. Readers use a [`Snapshot`].
//!
//! ```
//! use tine_state::{Key, StateId, Store};
//!
//! let ledger = Store::scratch().ledger("words");
//! let mut counts = ledger.begin(StateId(1), 1);
//! counts.add(Key::new(b"cat"), b"", 2);
//! ledger.prepare(counts)?;
//! ledger.decide(1)?;
//!
//! let mut reader = ledger.snapshot().reader(StateId(1));
//! assert_eq!(reader.weight(Key::new(b"cat"), b"")?, 2);
//! # Ok::<(), tine_state::Error>(())
//! ```

mod backup;
mod changes;
mod compaction;
pub mod disk;
mod entry;
mod error;
mod fork;
mod journal;
mod keyed;
mod ledger;
mod manifest;
mod peers;
mod reader;
mod run;
pub mod short;
mod snapshot;
mod store;
pub mod varint;
mod workspace;

pub use changes::{Change, Changes};
pub use entry::{Entry, Key, NEVER, Value, owner};
pub use error::{Error, Result};
pub use fork::Fork;
pub use keyed::Keyed;
pub use ledger::Ledger;
pub use peers::{Handover, MergeOrder, News, Peers, RunNote, hashes_of};
pub use reader::Reader;
#[cfg(fuzzing)]
pub use run::fuzzing::read_as_run;
pub use snapshot::{Snapshot, StateId, Txid, Usage};
pub use store::Store;
pub use workspace::{Spool, Workspace};

/// The version of everything in a state folder. Raise it with any change to what is stored.
pub const FORMAT_VERSION: u32 = 1;

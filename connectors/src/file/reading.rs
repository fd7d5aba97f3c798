//! Reads one file from where its entry left off, and says how far it got.

use std::io::ErrorKind;
use std::sync::Arc;

use super::entry::Entry;
use super::listing::Found;
use super::survey::Purpose;
use crate::Error;
use crate::format::{Format, Origin};
use crate::input::{Content, Ending, Reader, Tally};

/// A file with something to read.
pub struct Task {
    pub id: u64,
    pub found: Found,
    pub entry: Entry,
    pub purpose: Purpose,
}

impl Task {
    /// About how much there is to read, as stored.
    pub fn bytes(&self) -> u64 {
        let (size, consumed) = (self.found.stamp.size, self.entry.consumed.len);
        if self.purpose == Purpose::Replay { size.min(consumed) } else { size.checked_sub(consumed).unwrap_or(size) }
    }

    /// Gives `None` if a followed file has changed since it was surveyed; the next survey will place it.
    pub fn start(&self, format: &Arc<Format>) -> Result<Option<Reader>, Error> {
        let Self { id, found, entry, purpose } = self;
        let content = match found.open(format.charset) {
            Ok(content) => content,
            Err(error) if error.kind() == ErrorKind::NotFound => return self.disturbed().map(|()| None),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof && *purpose == Purpose::Follow => return Ok(None),
            Err(error) => return Err(Error::io(found.label(), error)),
        };
        let (file_name, file_path) = (entry.file_name.clone(), entry.file_path.clone());
        let origin =
            Arc::new(Origin { partition: *id, label: format.disguise.label(&found.path), file_name, file_path });
        let ending = match purpose {
            Purpose::Read => Ending::Final,
            Purpose::Follow => Ending::Growing,
            Purpose::Replay => Ending::Stops(entry.breaks.iter().copied().chain([entry.consumed.len]).collect()),
        };
        let mut reader = Reader::new(content, format.clone(), origin, ending);
        if *purpose != Purpose::Replay && entry.consumed.has_records() {
            let skip =
                |mut content: Content| Ok((entry.consumed.verify(&mut content)?.ok_or(ErrorKind::NotFound)?, content));
            let Some((tally, content)) = found.read(format.charset, skip)? else {
                return self.disturbed().map(|()| None);
            };
            reader.resume(content, tally)?;
        }
        Ok(Some(reader))
    }

    /// The file is not as it was found.
    pub fn disturbed(&self) -> Result<(), Error> {
        match self.purpose {
            Purpose::Follow => Ok(()),
            Purpose::Read => Err(Error::Disturbed(self.found.label())),
            Purpose::Replay => {
                Err(Error::HistoryGone(format!("{} changed while it was read again", self.found.label())))
            }
        }
    }

    /// The entry of a file that has been read partway.
    pub fn progress(&self, tally: &Tally) -> Entry {
        Entry { consumed: tally.fingerprint(), stamp: None, ..self.entry.clone() }
    }

    /// The entry of a file whose reader is done.
    pub fn finish(&self, reader: &Reader) -> Result<Entry, Error> {
        let mut entry = self.progress(&reader.tally);
        if self.purpose == Purpose::Replay && !entry.consumed.is_of_same_bytes(&self.entry.consumed) {
            self.disturbed()?;
        }
        (entry.stamp, entry.is_held_back) = (self.found.trusted_stamp(), reader.is_holding_back());
        if reader.tally.is_mid_line() && entry.breaks.last() != Some(&entry.consumed.len) {
            entry.breaks.push(entry.consumed.len);
        }
        Ok(entry)
    }
}

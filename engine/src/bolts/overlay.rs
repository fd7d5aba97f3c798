use std::cmp::Ordering;

use tine_state::{Change, Key, Reader, Result};

/// A row of one key, with its weight before and after the txid.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub suffix: &'a [u8],
    pub old: i64,
    pub new: i64,
}

/// Reads one key's stored rows together with their changes, in order.
#[derive(Default)]
pub struct Overlay {
    /// The next stored row, if `stored_weight` is not 0.
    stored: Vec<u8>,
    stored_weight: i64,
    /// The stored row has been given out, and must be replaced before it is used again.
    spent: bool,
}

pub struct Rows<'a> {
    overlay: &'a mut Overlay,
    reader: &'a mut Reader,
    changes: &'a [Change<'a>],
}

impl Overlay {
    /// Starts at the suffix `from`.
    #[inline]
    pub fn rows<'a>(
        &'a mut self,
        reader: &'a mut Reader,
        key: Key,
        from: &[u8],
        changes: &'a [Change<'a>],
    ) -> Result<Rows<'a>> {
        reader.seek(key, from)?;
        self.spent = true;
        let first = if from.is_empty() { 0 } else { changes.partition_point(|change| change.suffix < from) };
        Ok(Rows { overlay: self, reader, changes: &changes[first..] })
    }
}

impl Rows<'_> {
    #[inline]
    pub fn next(&mut self) -> Result<Option<Row<'_>>> {
        let Overlay { stored, stored_weight, spent } = &mut *self.overlay;
        if std::mem::take(spent) {
            *stored_weight = self.reader.next_entry()?.map_or(0, |entry| {
                entry.suffix.clone_into(stored);
                entry.weight()
            });
        }
        let order = match (self.changes.first(), *stored_weight) {
            (None, 0) => return Ok(None),
            (None, _) => Ordering::Greater,
            (Some(_), 0) => Ordering::Less,
            (Some(change), _) => tine_state::short::order(change.suffix, stored),
        };
        *spent = order.is_ge();
        let old = if *spent { *stored_weight } else { 0 };
        Ok(Some(match order.is_le().then(|| self.changes.split_off_first()).flatten() {
            Some(change) => Row { suffix: change.suffix, old, new: old + change.weight },
            None => Row { suffix: stored, old, new: old },
        }))
    }

    /// Whether every change has been given out.
    pub fn is_past_changes(&self) -> bool {
        self.changes.is_empty()
    }
}

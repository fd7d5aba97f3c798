use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::run::{Cursor, Run};
use crate::{Entry, Key, Result, Value, short};

/// Reads one state as it was when the reader was made, by merging its runs.
///
/// Any order of look-ups is right; ascending order is fastest.
pub struct Reader {
    /// Newest first.
    cursors: Vec<Cursor>,
    horizon: i64,
    /// The cursors that are on an entry of the current scan, by entry and then by age.
    order: Vec<usize>,
    /// How many at the front of `order` gave the last entry, and must move before the next.
    spent: usize,
    scope: Scope,
    /// What was last sought.
    hash: u64,
    key: Vec<u8>,
    suffix: Vec<u8>,
    /// A scan has moved on from there.
    scanned: bool,
}

enum Scope {
    Key,
    Hashes { last: u64 },
}

impl Reader {
    pub(crate) fn new<'a>(oldest_first: impl DoubleEndedIterator<Item = &'a Arc<Run>>, horizon: i64) -> Self {
        let live = oldest_first.rev().filter(|run| run.summary.last_expiry > horizon);
        let cursors = live.cloned().map(Cursor::new).collect();
        let (order, key, suffix) = Default::default();
        Self { cursors, horizon, order, spent: 0, scope: Scope::Key, hash: 0, key, suffix, scanned: false }
    }

    /// True only if the state certainly holds nothing.
    pub fn is_empty(&self) -> bool {
        self.cursors.is_empty()
    }

    /// The value last put at (key, suffix). Ends any scan.
    #[inline]
    pub fn get(&mut self, key: Key, suffix: &[u8]) -> Result<Option<&[u8]>> {
        self.aim(key, suffix);
        for cursor in &mut self.cursors {
            if cursor.seek(key, suffix)? && short::equal(cursor.entry().suffix, suffix) {
                let entry = cursor.entry();
                let live = entry.value != Value::Delete && entry.expires > self.horizon;
                return Ok(live.then(|| entry.bytes()));
            }
        }
        Ok(None)
    }

    /// The weight at (key, suffix). Ends any scan.
    pub fn weight(&mut self, key: Key, suffix: &[u8]) -> Result<i64> {
        self.seek(key, suffix)?;
        let horizon = self.horizon;
        let entry = self.next_merged()?.filter(|entry| short::equal(entry.suffix, suffix) && entry.expires > horizon);
        Ok(entry.map_or(0, |entry| entry.weight()))
    }

    /// The greatest live suffix of `key` below `suffix`, with its weight. Ends any scan.
    pub fn before(&mut self, key: Key, suffix: &[u8]) -> Result<Option<(Vec<u8>, i64)>> {
        let mut bound = suffix.to_vec();
        loop {
            let mut greatest = None;
            for cursor in &mut self.cursors {
                greatest = greatest.max(cursor.suffix_before(key, &bound)?);
            }
            let Some(candidate) = greatest else {
                self.end_scan();
                return Ok(None);
            };
            match self.weight(key, &candidate)? {
                0 => bound = candidate,
                weight => return Ok(Some((candidate, weight))),
            }
        }
    }

    /// Starts a scan of the entries of `key`, from `suffix` on.
    #[inline]
    pub fn seek(&mut self, key: Key, suffix: &[u8]) -> Result<()> {
        self.aim(key, suffix);
        self.start(Scope::Key, |cursor| cursor.seek(key, suffix))
    }

    /// Starts a scan of every key whose hash is in the range.
    pub fn scan(&mut self, hashes: RangeInclusive<u64>) -> Result<()> {
        let (first, last) = hashes.into_inner();
        self.end_scan();
        self.start(Scope::Hashes { last }, |cursor| Ok(cursor.seek_hash(first)? && cursor.key().hash <= last))
    }

    /// The next live entry of the scan.
    #[inline]
    pub fn next_entry(&mut self) -> Result<Option<Entry<'_>>> {
        while let Some(weight) = self.step()? {
            let newest = self.cursors[self.order[0]].entry();
            if weight != 0 && newest.expires > self.horizon {
                return Ok(Some(self.merged(weight)));
            }
        }
        Ok(None)
    }

    /// The next entry of the scan, live or not, as a merge of only some runs must keep it.
    pub(crate) fn next_merged(&mut self) -> Result<Option<Entry<'_>>> {
        Ok(self.step()?.map(|weight| self.merged(weight)))
    }

    #[inline]
    fn merged(&self, weight: i64) -> Entry<'_> {
        let newest = self.cursors[self.order[0]].entry();
        match newest.value {
            Value::Add(_) => Entry { value: Value::Add(weight), ..newest },
            Value::Put(_) | Value::Delete => newest,
        }
    }

    /// Notes the next target. The cursors may go on from where they are only if it lies ahead.
    #[inline]
    fn aim(&mut self, key: Key, suffix: &[u8]) {
        self.end_scan();
        if self.cursors.is_empty() {
            return;
        }
        let order = key.cmp(&Key { hash: self.hash, bytes: &self.key });
        if order.is_lt() || (order.is_eq() && (self.scanned || short::order(suffix, &self.suffix).is_lt())) {
            self.cursors.iter_mut().for_each(Cursor::unsettle);
        }
        (self.hash, self.scanned) = (key.hash, false);
        for (kept, sought) in [(&mut self.key, key.bytes), (&mut self.suffix, suffix)] {
            kept.clear();
            short::append(kept, sought);
        }
    }

    #[inline]
    fn end_scan(&mut self) {
        self.order.clear();
        self.spent = 0;
    }

    #[inline]
    fn start(&mut self, scope: Scope, mut place: impl FnMut(&mut Cursor) -> Result<bool>) -> Result<()> {
        self.scope = scope;
        for (number, cursor) in self.cursors.iter_mut().enumerate() {
            if place(cursor)? {
                self.order.push(number);
            }
        }
        let cursors = &self.cursors;
        self.order.sort_by(|&a, &b| cursors[a].compare(&cursors[b]));
        Ok(())
    }

    /// Moves to the next (key, suffix) that any run mentions, and gives its weight.
    #[inline]
    fn step(&mut self) -> Result<Option<i64>> {
        for position in (0..std::mem::take(&mut self.spent)).rev() {
            self.advance(position)?;
        }
        let Some((&first, rest)) = self.order.split_first() else { return Ok(None) };
        let newest = &self.cursors[first];
        let older = rest.iter().map(|&number| &self.cursors[number]).take_while(|c| c.compare(newest).is_eq());
        let (count, older_weight) = older.fold((1, 0i64), |(count, sum), cursor| {
            let entry = cursor.entry();
            (count + 1, sum.wrapping_add(if entry.expires > self.horizon { entry.weight() } else { 0 }))
        });
        self.spent = count;
        Ok(Some(match newest.entry().value {
            Value::Add(weight) => weight.wrapping_add(older_weight),
            Value::Put(_) => 1,
            Value::Delete => 0,
        }))
    }

    /// Advances the cursor at `position`, and sinks it to its place among those after it.
    #[inline]
    fn advance(&mut self, mut position: usize) -> Result<()> {
        self.scanned = true;
        let number = self.order[position];
        let cursor = &mut self.cursors[number];
        let in_scope = cursor.advance()?
            && match self.scope {
                Scope::Key => cursor.key() == Key { hash: self.hash, bytes: &self.key },
                Scope::Hashes { last } => cursor.key().hash <= last,
            };
        if !in_scope {
            self.order.remove(position);
            return Ok(());
        }
        while let Some(&next) = self.order.get(position + 1) {
            if self.cursors[number].compare(&self.cursors[next]).then(number.cmp(&next)).is_lt() {
                break;
            }
            self.order.swap(position, position + 1);
            position += 1;
        }
        Ok(())
    }
}

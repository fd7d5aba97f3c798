//! ASOF JOIN. Both sides are stored by time, in the direction of the match, so a left row's match is
//! always the last right row before it. A change reaches only as far as the next unchanged right row.

use arrow::datatypes::DataType;
use tine_runtime::{Batch, Bolt, Collector, Failure};
use tine_state::{Change, Key, Keyed, Reader};

use super::Emitter;
use super::keying::{Inbox, RowFormat, by_input, keep};
use super::overlay::{Overlay, Row};
use crate::row::{Codec, Encoded};

/// After this many right times with no change, seeking to the next change costs less than reading on.
const QUIET_TIMES_MAX: usize = 32;

pub struct AsOf {
    inbox: Inbox,
    matcher: Matcher,
}

struct Matcher {
    key: Codec,
    time: Codec,
    inclusive: bool,
    /// The right rows that can matter, with their old and new weights.
    right: Encoded,
    weights: Vec<[i64; 2]>,
    /// How many of them the left rows have passed, and the last live one among those, before and after.
    passed: usize,
    matches: [Option<usize>; 2],
    output: [Emitter<2>; 2],
}

impl AsOf {
    pub fn new(formats: [&RowFormat; 2], types: &[DataType], inclusive: bool) -> Self {
        let (left, right) = types.split_at(formats[0].types.len());
        let matcher = Matcher {
            key: formats[0].key.clone(),
            time: formats[0].order.clone(),
            inclusive,
            right: Encoded::default(),
            weights: Vec::new(),
            passed: 0,
            matches: [None; 2],
            output: [Emitter::new(formats[0].decoder(left)), Emitter::new(formats[1].decoder(right))],
        };
        Self { inbox: Inbox::new(2), matcher }
    }
}

impl Matcher {
    fn apply(
        &mut self,
        changes: &[Change],
        [left_reader, right_reader]: &mut [Reader; 2],
        out: &mut Collector,
    ) -> Result<(), Failure> {
        let (key, mut remaining) = (changes[0].key, by_input(changes));
        while remaining.iter().any(|side| !side.is_empty()) {
            let [left, right] = self.load_stretch(key, &mut remaining, right_reader)?;
            let (Some(first), Some(last)) = (right.first(), right.last()) else {
                self.pair_changes(left, out)?;
                continue;
            };
            let (first, last) = (self.time.prefix(first.suffix), self.time.prefix(last.suffix));
            let reach =
                self.right.iter().map(|row| self.time.prefix(row)).find(|&time| time > last).map(<[u8]>::to_vec);
            let is_reached = |time: &[u8]| reach.as_deref().is_none_or(|reach| time <= reach);
            let before = left.partition_point(|change| self.time.prefix(change.suffix) < first);
            let after = left.partition_point(|change| is_reached(self.time.prefix(change.suffix)));
            self.pair_changes(&left[..before], out)?;
            let mut overlay = Overlay::default();
            let mut rows = overlay.rows(left_reader, key, first, left)?;
            while let Some(row) = rows.next()?.filter(|row| is_reached(self.time.prefix(row.suffix))) {
                self.pair(key.bytes, row, out)?;
            }
            self.pair_changes(&left[after..], out)?;
        }
        Ok(())
    }

    /// Takes the next changes that lie close together, and loads the right rows around them.
    fn load_stretch<'a>(
        &mut self,
        key: Key,
        remaining: &mut [&'a [Change<'a>]; 2],
        reader: &mut Reader,
    ) -> Result<[&'a [Change<'a>]; 2], Failure> {
        let sides = *remaining;
        let time_of = |change: &Change<'a>| self.time.prefix(change.suffix);
        let first = sides.iter().filter_map(|side| side.first()).map(time_of).min().unwrap_or_default();
        self.right.clear();
        self.weights.clear();
        (self.passed, self.matches) = (0, [None; 2]);
        if let Some((suffix, weight)) = reader.before(key, first)? {
            self.right.push(&suffix);
            self.weights.push([weight; 2]);
        }
        let (mut overlay, mut previous_time, mut quiet_times) = (Overlay::default(), Vec::new(), 0);
        let mut rows = overlay.rows(reader, key, first, sides[1])?;
        while let Some(row) = rows.next()? {
            let time = self.time.prefix(row.suffix);
            if time != previous_time {
                let is_last = remaining.iter().all(|side| side.is_empty());
                if quiet_times >= if is_last { 1 } else { QUIET_TIMES_MAX } {
                    return Ok([0, 1].map(|side| &sides[side][..sides[side].len() - remaining[side].len()]));
                }
                quiet_times += 1;
                for side in remaining.iter_mut() {
                    while side.first().is_some_and(|change| time_of(change) <= time) {
                        (*side, quiet_times) = (&side[1..], 0);
                    }
                }
                time.clone_into(&mut previous_time);
            }
            self.right.push(row.suffix);
            self.weights.push([row.old, row.new]);
        }
        *remaining = [&[]; 2];
        Ok(sides)
    }

    /// For left rows whose matches have not changed.
    fn pair_changes(&mut self, left: &[Change], out: &mut Collector) -> Result<(), Failure> {
        left.iter().try_for_each(|change| {
            self.pair(change.key.bytes, Row { suffix: change.suffix, old: 0, new: change.weight }, out)
        })
    }

    fn pair(&mut self, key: &[u8], row: Row, out: &mut Collector) -> Result<(), Failure> {
        let time = self.time.prefix(row.suffix);
        while self.passed < self.weights.len() {
            let order = self.time.prefix(self.right.row(self.passed)).cmp(time);
            if order.is_gt() || (order.is_eq() && !self.inclusive) {
                break;
            }
            (0..2)
                .filter(|&version| self.weights[self.passed][version] > 0)
                .for_each(|version| self.matches[version] = Some(self.passed));
            self.passed += 1;
        }
        let [old, new] = if self.key.has_null(key) || self.time.has_null(time) { [None; 2] } else { self.matches };
        let pairs = if old == new { [(old, row.new - row.old), (None, 0)] } else { [(old, -row.old), (new, row.new)] };
        for (matched, weight) in pairs {
            self.output[0].push([key, row.suffix], weight);
            match matched {
                Some(matched) => self.output[1].push([key, self.right.row(matched)], weight),
                None => self.output[1].push_nulls(weight),
            }
        }
        if self.output[0].is_full() { self.flush(out) } else { Ok(()) }
    }

    fn flush(&mut self, out: &mut Collector) -> Result<(), Failure> {
        let mut rows = self.output[0].take()?;
        rows.columns.extend(self.output[1].take()?.columns);
        out.emit(rows)
    }
}

impl Bolt for AsOf {
    fn execute(&mut self, input: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        self.inbox.receive(input, &batch, &out.transaction().workspace)
    }

    fn finish(&mut self, states: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        let (mut readers, matcher) = ([states[0].reader()?, states[1].reader()?], &mut self.matcher);
        self.inbox.drain(|changes| {
            changes.iter().for_each(|change| keep(&mut states[usize::from(change.input)], change));
            matcher.apply(changes, &mut readers, out)
        })?;
        matcher.flush(out)
    }

    fn held_bytes(&self) -> usize {
        self.inbox.changes.bytes()
    }
}

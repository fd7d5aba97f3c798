//! Joins on equal keys, with any further condition.
//!
//! A pair's weight is the product of its rows' weights, so its change is `new × new − old × old`,
//! which is not zero only if one of its rows changed. Each txid therefore visits changed rows
//! against changed rows, and each side's unchanged rows against the other's changed ones.
//!
//! A side whose unmatched rows are shown also needs each row's number of matches. Without a
//! condition that is one total for each key. With one it is stored for each row, times its weight,
//! so that a new row can add its share without reading anything.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, UInt32Array, new_null_array};
use arrow::datatypes::DataType;
use tine_planner::plan::{self, JoinKind};
use tine_runtime::{Batch, Bolt, Collector, Failure};
use tine_state::{Change, Changes, Key, Keyed, Reader, short};

use super::CHUNK_ROWS;
use super::keying::{Inbox, RowFormat, by_input, keep};
use super::stateless::blanked;
use crate::evaluate::Conditions;
use crate::row::{Codec, Decoder, Encoded};

const LEFT: usize = 0;
const RIGHT: usize = 1;

/// A row's weight and its number of matches, each before and after the txid.
#[derive(Clone, Copy, Default)]
struct Standing {
    weight: [i64; 2],
    matches: [i64; 2],
}

/// Some rows of one side.
struct Pile {
    decoder: Decoder<2>,
    decoded: Option<Batch>,
    rows: Vec<Standing>,
    /// Each row's key, suffix and expiry, if its matches are stored.
    places: Option<(Encoded, Encoded, Vec<i64>)>,
}

impl Pile {
    #[inline]
    fn push(&mut self, key: Key, suffix: &[u8], expires: i64, standing: Standing) {
        self.decoder.push([key.bytes, suffix]);
        self.rows.push(standing);
        if let Some((keys, suffixes, expiry)) = &mut self.places {
            keys.push(key.bytes);
            suffixes.push(suffix);
            expiry.push(expires);
        }
    }

    fn batch(&mut self) -> Result<Batch, Failure> {
        if self.decoded.is_none() {
            self.decoded = Some(Batch::new(self.decoder.finish()?, self.rows.len()));
        }
        Ok(self.decoded.clone().unwrap_or_default())
    }
}

/// Rows of the left pile and of the right one, all to be paired.
type Block = [Range<u32>; 2];

struct Side {
    changed: Pile,
    unchanged: Pile,
    /// The unchanged rows, against the other side's changed ones.
    blocks: Vec<Block>,
    /// Whether rows without a match are shown.
    is_preserved: bool,
    match_changes: Changes,
}

pub struct Join {
    inbox: Inbox,
    joiner: Joiner,
}

struct Joiner {
    spec: plan::Join,
    key: Codec,
    conditions: Conditions,
    types: Vec<DataType>,
    origin: String,
    sides: [Side; 2],
    /// Changed rows against changed rows.
    blocks: Vec<Block>,
}

/// The readers of each side's rows, and of its match counts.
struct Readers {
    rows: [Reader; 2],
    matches: [Reader; 2],
}

impl Join {
    /// Each side's rows, then each side's match counts.
    pub const STATES: usize = 4;

    pub fn preserves(kind: JoinKind, side: usize) -> bool {
        kind == JoinKind::Full || (side == LEFT && kind != JoinKind::Inner)
    }

    pub fn new(
        spec: &plan::Join,
        formats: [&RowFormat; 2],
        types: &[DataType],
        functions: &crate::Functions,
        origin: String,
    ) -> Result<Self, Failure> {
        let inputs = [formats[LEFT].types.as_slice(), &formats[RIGHT].types].concat();
        let shown = if spec.kind == JoinKind::Mark { formats[LEFT].types.len() } else { types.len() };
        let mut wanted: Vec<DataType> = (0..inputs.len())
            .map(|column| if column < shown { types[column].clone() } else { DataType::Null })
            .collect();
        spec.conditions
            .iter()
            .for_each(|condition| condition.visit_columns(|column| wanted[column] = inputs[column].clone()));
        let wanted: [&[DataType]; 2] = wanted.split_at(formats[LEFT].types.len()).into();
        let sides = [LEFT, RIGHT].map(|side| {
            let is_preserved = Self::preserves(spec.kind, side);
            let stores_matches = is_preserved && !spec.conditions.is_empty() && !spec.looks_up;
            let pile = || Pile {
                decoder: formats[side].decoder(wanted[side]),
                decoded: None,
                rows: Vec::new(),
                places: stores_matches.then(Default::default),
            };
            Side {
                changed: pile(),
                unchanged: pile(),
                blocks: Vec::new(),
                is_preserved,
                match_changes: Changes::default(),
            }
        });
        let (key, conditions) = (formats[LEFT].key.clone(), Conditions::new(&spec.conditions, &inputs, functions)?);
        let joiner =
            Joiner { spec: spec.clone(), key, conditions, types: types.to_vec(), origin, sides, blocks: Vec::new() };
        Ok(Self { inbox: Inbox::new(2), joiner })
    }
}

impl Joiner {
    fn apply(
        &mut self,
        changes: &[Change],
        readers: &mut Readers,
        states: &mut [Keyed],
        out: &mut Collector,
    ) -> Result<(), Failure> {
        let (key, changes) = (changes[0].key, by_input(changes));
        let can_match = self.spec.nulls_match || self.spec.kind == JoinKind::Inner || !self.key.has_null(key.bytes);
        let mut changed: [Option<Range<u32>>; 2] = [None, None];
        if can_match {
            for side in [LEFT, RIGHT] {
                if side == RIGHT || !self.spec.looks_up {
                    changes[side].iter().for_each(|change| keep(&mut states[side], change));
                }
                if !changes[1 - side].is_empty() && (side == RIGHT || !self.spec.looks_up) {
                    self.meet_stored(side, changes, &mut changed, readers, &mut states[2 + side], out)?;
                }
            }
            if changes.iter().all(|changes| !changes.is_empty()) {
                let block = [LEFT, RIGHT].map(|side| self.pile_changed(side, changes[side], &mut changed[side]));
                self.blocks.push(block);
            }
        }
        let kind = self.spec.kind;
        for side in [LEFT, RIGHT].into_iter().filter(|&side| Join::preserves(kind, side)) {
            self.pile_changed(side, changes[side], &mut changed[side]);
        }
        let is_due = |side: &Side| side.changed.decoded.is_some() || side.changed.rows.len() >= CHUNK_ROWS;
        if self.sides.iter().any(is_due) { self.flush(out) } else { Ok(()) }
    }

    /// Changed rows are decoded only once something needs them. Until a stored weight is found, the old one is 0.
    fn pile_changed(&mut self, side: usize, changes: &[Change], range: &mut Option<Range<u32>>) -> Range<u32> {
        let (pile, is_table) = (&mut self.sides[side].changed, side == RIGHT && self.spec.looks_up);
        let pile_up = || {
            let start = pile.rows.len() as u32;
            for change in changes {
                let weight = [if is_table { change.weight } else { 0 }, change.weight];
                pile.push(change.key, change.suffix, change.expires, Standing { weight, matches: [0; 2] });
            }
            start..pile.rows.len() as u32
        };
        range.get_or_insert_with(pile_up).clone()
    }

    /// Reads `side`'s stored rows of a key, for the other side's changes to meet.
    fn meet_stored(
        &mut self,
        side: usize,
        changes: [&[Change]; 2],
        changed: &mut [Option<Range<u32>>; 2],
        readers: &mut Readers,
        match_state: &mut Keyed,
        out: &mut Collector,
    ) -> Result<(), Failure> {
        let (other, first) = (1 - side, changes[1 - side][0]);
        let mut key_matches = None;
        if self.sides[side].is_preserved && self.conditions.is_empty() {
            let (old, growth) = (
                readers.matches[side].weight(first.key, &[])?,
                changes[other].iter().map(|change| change.weight).sum::<i64>(),
            );
            if growth != 0 {
                keep(match_state, &Change { suffix: &[], weight: growth, ..first });
            }
            if self.spec.kind == JoinKind::Mark && old > 0 && old + growth > 0 {
                return Ok(());
            }
            key_matches = Some(old);
        }
        let (reader, mut own) = (&mut readers.rows[side], changes[side]);
        reader.seek(first.key, &[])?;
        while let Some(entry) = reader.next_entry()? {
            let others = self.pile_changed(other, changes[other], &mut changed[other]);
            own = &own[own.iter().take_while(|change| short::order(change.suffix, entry.suffix).is_lt()).count()..];
            if own.first().is_some_and(|change| short::equal(change.suffix, entry.suffix)) {
                let row = self.pile_changed(side, changes[side], &mut changed[side]).end as usize - own.len();
                self.sides[side].changed.rows[row].weight.iter_mut().for_each(|weight| *weight += entry.weight());
                continue;
            }
            let Side { unchanged, blocks, .. } = &mut self.sides[side];
            let matches = match unchanged.places {
                Some(_) => readers.matches[side].weight(first.key, entry.suffix)? / entry.weight(),
                None => key_matches.unwrap_or(0),
            };
            let row = unchanged.rows.len() as u32;
            unchanged.push(
                first.key,
                entry.suffix,
                entry.expires,
                Standing { weight: [entry.weight(); 2], matches: [matches; 2] },
            );
            match blocks.last_mut().filter(|block| block[other] == others) {
                Some(block) => block[side].end += 1,
                None => blocks.push(if side == LEFT { [row..row + 1, others] } else { [others, row..row + 1] }),
            }
            if unchanged.rows.len() >= CHUNK_ROWS {
                // This decodes the changed rows so far, after which none of this key can be added.
                [LEFT, RIGHT]
                    .into_iter()
                    .for_each(|side| _ = self.pile_changed(side, changes[side], &mut changed[side]));
                self.flush_unchanged(side, out)?;
            }
        }
        Ok(())
    }

    fn flush_unchanged(&mut self, side: usize, out: &mut Collector) -> Result<(), Failure> {
        let blocks = std::mem::take(&mut self.sides[side].blocks);
        self.pair(&blocks, [side != LEFT, side != RIGHT], out)?;
        self.settle(side, false, out)
    }

    fn flush(&mut self, out: &mut Collector) -> Result<(), Failure> {
        [LEFT, RIGHT].into_iter().try_for_each(|side| self.flush_unchanged(side, out))?;
        let blocks = std::mem::take(&mut self.blocks);
        self.pair(&blocks, [true; 2], out)?;
        [LEFT, RIGHT].into_iter().try_for_each(|side| self.settle(side, true, out))
    }

    /// Pairs the blocks' rows, a bounded number at a time. `changed` says which pile of each side they are in.
    fn pair(&mut self, blocks: &[Block], changed: [bool; 2], out: &mut Collector) -> Result<(), Failure> {
        let mut rows: [Vec<u32>; 2] = Default::default();
        for [lefts, rights] in blocks {
            for left in lefts.clone() {
                for start in rights.clone().step_by(CHUNK_ROWS) {
                    rows[RIGHT].extend(start..rights.end.min(start + CHUNK_ROWS as u32));
                    let len = rows[RIGHT].len();
                    rows[LEFT].resize(len, left);
                    if len >= CHUNK_ROWS {
                        self.emit_pairs(std::mem::take(&mut rows), changed, out)?;
                    }
                }
            }
        }
        if rows[LEFT].is_empty() { Ok(()) } else { self.emit_pairs(rows, changed, out) }
    }

    fn emit_pairs(&mut self, rows: [Vec<u32>; 2], changed: [bool; 2], out: &mut Collector) -> Result<(), Failure> {
        let [left, right] = &mut self.sides;
        let (left, right) = (left.pile(changed[LEFT]), right.pile(changed[RIGHT]));
        let [lefts, rights] = rows.map(UInt32Array::from);
        let pairs =
            || lefts.values().iter().zip(rights.values()).map(|(&left, &right)| (left as usize, right as usize));
        let change = |(l, r): (usize, usize)| {
            left.rows[l].weight[1] * right.rows[r].weight[1] - left.rows[l].weight[0] * right.rows[r].weight[0]
        };
        let weights: Vec<i64> = pairs().map(change).collect();
        let mut shown = arrow::buffer::BooleanBuffer::collect_bool(weights.len(), |pair| weights[pair] != 0);
        let joined = Batch::weighted(
            [left.batch()?.take(&lefts)?.columns, right.batch()?.take(&rights)?.columns].concat(),
            weights,
        );
        let passing =
            (!self.conditions.is_empty()).then(|| self.conditions.test(&joined, &self.origin, out)).transpose()?;
        if self.spec.kind != JoinKind::Inner {
            for (_, (l, r)) in
                pairs().enumerate().filter(|(pair, _)| passing.as_ref().is_none_or(|passing| passing.value(*pair)))
            {
                let (left, right) = (&mut left.rows[l], &mut right.rows[r]);
                left.meet(right.weight, changed[LEFT]);
                right.meet(left.weight, changed[RIGHT]);
            }
        }
        if self.spec.kind == JoinKind::Mark {
            return Ok(());
        }
        if let Some(passing) = passing {
            shown = &shown & passing.values();
        }
        out.emit(blanked(&joined, &self.types).filter(&shown.into())?)
    }

    /// Emits what a pile's rows, whose matches are now all counted, show on their own; and empties it.
    fn settle(&mut self, side: usize, changed: bool, out: &mut Collector) -> Result<(), Failure> {
        let Side { changed: changed_pile, unchanged, is_preserved, match_changes, .. } = &mut self.sides[side];
        let pile = if changed { changed_pile } else { unchanged };
        if pile.rows.is_empty() {
            pile.decoded = None;
            return Ok(());
        }
        let (batch, rows) = (pile.batch()?, std::mem::take(&mut pile.rows));
        pile.decoded = None;
        if let Some((keys, suffixes, expiry)) = pile.places.as_mut().map(std::mem::take) {
            for (row, Standing { weight, matches }) in rows.iter().enumerate() {
                let weight = weight[1] * matches[1] - weight[0] * matches[0];
                match_changes.push(&Change {
                    key: Key::new(keys.row(row)),
                    suffix: suffixes.row(row),
                    weight,
                    expires: expiry[row],
                    input: 0,
                });
            }
        }
        match_changes.relieve(&out.transaction().workspace)?;
        let marks: &[bool] = if self.spec.kind == JoinKind::Mark { &[false, true] } else { &[false] };
        for &mark in marks.iter().filter(|_| *is_preserved) {
            let weight =
                |row: &Standing, version: usize| row.weight[version] * i64::from((row.matches[version] != 0) == mark);
            let changes = rows.iter().zip(0u32..).map(|(row, position)| (position, weight(row, 1) - weight(row, 0)));
            let (positions, weights): (Vec<u32>, Vec<i64>) = changes.filter(|(_, weight)| *weight != 0).unzip();
            let (own, len) = (batch.take(&positions.into())?.columns, weights.len());
            let nulls = |types: &[DataType]| types.iter().map(|of| new_null_array(of, len)).collect::<Vec<_>>();
            let columns = match side {
                RIGHT => [nulls(&self.types[..self.types.len() - own.len()]), own].concat(),
                _ if self.spec.kind == JoinKind::Mark => {
                    [own, vec![Arc::new(BooleanArray::from(vec![mark; len]))]].concat()
                }
                _ => [own.clone(), nulls(&self.types[own.len()..])].concat(),
            };
            out.emit(Batch::weighted(columns, weights))?;
        }
        Ok(())
    }
}

impl Side {
    fn pile(&mut self, changed: bool) -> &mut Pile {
        if changed { &mut self.changed } else { &mut self.unchanged }
    }
}

impl Standing {
    /// A changed row meets every row of the other side. An unchanged one meets only the changes.
    fn meet(&mut self, other: [i64; 2], is_changed: bool) {
        let counted = if is_changed { 0 } else { other[0] };
        self.matches = [self.matches[0] + other[0] - counted, self.matches[1] + other[1] - counted];
    }
}

impl Bolt for Join {
    fn execute(&mut self, input: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        self.inbox.receive(input, &batch, &out.transaction().workspace)
    }

    fn finish(&mut self, states: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        self.inbox.expire(states);
        let [left, right, left_matches, right_matches] = [0, 1, 2, 3].map(|state| states[state].reader());
        let (mut readers, joiner) =
            (Readers { rows: [left?, right?], matches: [left_matches?, right_matches?] }, &mut self.joiner);
        self.inbox.drain(|changes| joiner.apply(changes, &mut readers, states, out))?;
        joiner.flush(out)?;
        for (side, state) in joiner.sides.iter_mut().zip(&mut states[2..]) {
            side.match_changes.drain(&mut |changes| {
                changes.iter().for_each(|change| keep(state, change));
                Ok::<_, Failure>(())
            })?;
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.inbox.changes.bytes()
    }
}

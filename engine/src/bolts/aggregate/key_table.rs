//! Numbers distinct keys, a batch at a time.
//!
//! A slot is 16 bytes and holds a short key itself, so most rows touch one cache line. A batch's
//! slots are prefetched a few rows ahead of being read.

use tine_state::short;

use crate::row::Encoded;

const INLINE_BYTES: usize = 12;
/// Marks the group number of a slot that holds a long key's hash and length.
const LONG: u32 = 1 << 31;
const SLOTS_MIN: usize = 16;
const PREFETCH_ROWS: usize = 12;

/// Zero is empty: a group's number is stored plus one.
#[derive(Clone, Copy, Default)]
#[repr(align(16))]
struct Slot {
    head: u64,
    tail: u32,
    group: u32,
}

#[derive(Default)]
pub struct KeyTable {
    slots: Vec<Slot>,
    keys: Encoded,
    /// The batch being interned, as slots whose `group` is only the mark of a long key.
    probes: Vec<Slot>,
    long_rows: Vec<u32>,
}

impl Slot {
    #[inline]
    fn home(&self, shift: u32) -> usize {
        let product =
            u128::from(self.head ^ 0x243f_6a88_85a3_08d3) * u128::from(u64::from(self.tail) ^ 0x9e37_79b9_7f4a_7c15);
        ((product as u64 ^ (product >> 64) as u64).wrapping_mul(0xd6e8_feb8_6659_fd93) >> shift) as usize
    }
}

#[inline]
fn prefetch<T>(place: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has this instruction, and it only hints.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::from_ref(place).cast());
    }
    let _ = place;
}

impl KeyTable {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn key(&self, group: usize) -> &[u8] {
        self.keys.row(group)
    }

    pub fn bytes(&self) -> usize {
        self.len() * (2 * size_of::<Slot>() + 4) + self.keys.bytes.len()
    }

    /// Frees what only interning needs. It keeps a small table that was well used, to clear and use again.
    pub fn forget_places(&mut self) {
        if self.slots.len() > 16 * self.len().max(SLOTS_MIN) || self.slots.len() > 1 << 18 {
            self.slots = Vec::new();
        }
    }

    pub fn clear(&mut self) {
        self.forget_places();
        self.slots.fill(Slot::default());
        self.keys = if self.slots.is_empty() { Encoded::default() } else { std::mem::take(&mut self.keys) };
        self.keys.clear();
    }

    /// Puts each row's group in `groups`. New keys get the next numbers, in order.
    pub fn intern(&mut self, rows: &mut Encoded, groups: &mut Vec<u32>) {
        // No key is a prefix of another, so padding short ones with zeros keeps them apart.
        rows.bytes.extend_from_slice(&[0; 16]);
        let mut start = 0;
        self.probes.clear();
        self.probes.extend(rows.ends.iter().map(|&end| {
            let at = std::mem::replace(&mut start, end as usize);
            let len = end as usize - at;
            if len > INLINE_BYTES {
                return Slot {
                    head: xxhash_rust::xxh3::xxh3_64(&rows.bytes[at..end as usize]),
                    tail: len as u32,
                    group: LONG,
                };
            }
            let bytes =
                u128::from_le_bytes(*rows.bytes[at..].first_chunk().expect("it is padded")) & !(u128::MAX << (8 * len));
            Slot { head: bytes as u64, tail: (bytes >> 64) as u32, group: 0 }
        }));
        self.reserve(rows.len());
        let (shift, mask) = (64 - self.slots.len().ilog2(), self.slots.len() - 1);
        groups.clear();
        groups.extend(self.probes.iter().map(|probe| probe.home(shift) as u32));
        self.long_rows.clear();
        self.long_rows.resize(rows.len() + 1, 0);
        let mut long_count = 0;
        for row in 0..rows.len() {
            if let Some(&ahead) = groups.get(row + PREFETCH_ROWS) {
                prefetch(&self.slots[ahead as usize & mask]);
            }
            groups[row] = self.place(row, rows, groups[row] as usize, |_, _| true);
            self.long_rows[long_count] = row as u32;
            long_count += usize::from(self.probes[row].group == LONG);
        }
        // Long keys were matched by their hashes alone. Checking them apart lets their cache misses overlap.
        let long_rows = std::mem::take(&mut self.long_rows);
        long_rows[..long_count]
            .iter()
            .for_each(|&row| prefetch(&self.keys.bytes[self.keys.start(groups[row as usize] as usize)]));
        for row in long_rows[..long_count].iter().map(|&row| row as usize) {
            if !short::equal(self.keys.row(groups[row] as usize), rows.row(row)) {
                groups[row] =
                    self.place(row, rows, self.probes[row].home(shift), |keys, group| keys.row(group) == rows.row(row));
            }
        }
        self.long_rows = long_rows;
    }

    #[inline(always)]
    fn place(&mut self, row: usize, rows: &Encoded, home: usize, is_same: impl Fn(&Encoded, usize) -> bool) -> u32 {
        let (probe, mask, mut place) = (self.probes[row], self.slots.len() - 1, home);
        loop {
            let slot = &mut self.slots[place & mask];
            let group = (slot.group ^ probe.group).wrapping_sub(1);
            if (slot.head == probe.head) & (slot.tail == probe.tail) & (group < LONG - 1)
                && is_same(&self.keys, group as usize)
            {
                return group;
            }
            if slot.group == 0 {
                self.keys.push(rows.row(row));
                *slot = Slot { group: self.keys.len() as u32 | probe.group, ..probe };
                return self.keys.len() as u32 - 1;
            }
            place += 1;
        }
    }

    /// Keeps the table at most two thirds full even if `more` keys are all new.
    fn reserve(&mut self, more: usize) {
        let wanted = (3 * (self.len() + more) / 2 + 1).next_power_of_two().max(SLOTS_MIN);
        if wanted <= self.slots.len() {
            return;
        }
        let old = std::mem::replace(&mut self.slots, vec![Slot::default(); wanted]);
        for slot in old.into_iter().filter(|slot| slot.group != 0) {
            let mut place = slot.home(64 - wanted.ilog2());
            while self.slots[place].group != 0 {
                place = (place + 1) & (wanted - 1);
            }
            self.slots[place] = slot;
        }
    }
}

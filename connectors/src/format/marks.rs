//! Finds a few byte values where they are close together.
//!
//! `memchr` starts afresh for each match. This compares 64 bytes at once and keeps the matches as
//! bits, so that a short line or field costs only a few instructions.

/// The offsets at which any of the needles occurs, in order.
pub struct Marks<'a, const N: usize> {
    pub bytes: &'a [u8],
    needles: [u8; N],
    /// Bit `i` is a match at `block + i` that has not been given yet.
    bits: u64,
    block: usize,
}

impl<'a, const N: usize> Marks<'a, N> {
    pub fn new(bytes: &'a [u8], from: usize, needles: [u8; N]) -> Self {
        let mut marks = Self { bytes, needles, bits: 0, block: 0 };
        marks.seek(from);
        marks
    }

    /// Goes on from this offset, which may be behind.
    #[inline(always)]
    pub fn seek(&mut self, from: usize) {
        let rest = &self.bytes[from..];
        self.block = from;
        self.bits = match rest.first_chunk() {
            Some(block) => block_matches(block, self.needles),
            None => matches(rest, self.needles),
        };
    }
}

impl<const N: usize> Iterator for Marks<'_, N> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            if self.block + 64 >= self.bytes.len() {
                return None;
            }
            self.seek(self.block + 64);
        }
        let at = self.block + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        Some(at)
    }
}

fn matches<const N: usize>(bytes: &[u8], needles: [u8; N]) -> u64 {
    bytes.iter().enumerate().fold(0, |bits, (at, byte)| bits | u64::from(needles.contains(byte)) << at)
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn block_matches<const N: usize>(block: &[u8; 64], needles: [u8; N]) -> u64 {
    use std::arch::x86_64::*;
    let mut bits = 0;
    for (index, lane) in block.as_chunks::<16>().0.iter().enumerate() {
        // SAFETY: every x86-64 processor has SSE2, and the load is of the 16 bytes of `lane`.
        let found = unsafe {
            let lane = _mm_loadu_si128(lane.as_ptr().cast());
            let hits = needles.map(|needle| _mm_cmpeq_epi8(lane, _mm_set1_epi8(needle as i8)));
            _mm_movemask_epi8(hits.into_iter().fold(_mm_setzero_si128(), |all, hit| _mm_or_si128(all, hit)))
        };
        bits |= (found as u64) << (16 * index);
    }
    bits
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn block_matches<const N: usize>(block: &[u8; 64], needles: [u8; N]) -> u64 {
    // The comparisons vectorise, and the multiplication gathers a bit from each of eight bytes.
    let hits = block.map(|byte| needles.iter().fold(0, |hit, &needle| hit | u8::from(byte == needle)));
    let gather = |word: &[u8; 8]| u64::from_le_bytes(*word).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    hits.as_chunks().0.iter().enumerate().fold(0, |bits, (index, word)| bits | gather(word) << (8 * index))
}

/// The first quote, backslash or control character from `from` on. It gives up on fewer than 16 bytes in all.
#[inline(always)]
pub fn first_unplain(bytes: &[u8], mut from: usize) -> Option<usize> {
    while let Some(lanes) = bytes[from..].first_chunk::<32>() {
        let bits = lanes.as_chunks().0.iter().rev().fold(0, |bits, lane| bits << 16 | unplain(lane));
        if bits != 0 {
            return Some(from + bits.trailing_zeros() as usize);
        }
        from += 32;
    }
    // The last two lanes may overlap each other, and what has been seen.
    let last = bytes.len().checked_sub(16)?;
    let first = from.min(last);
    let bits =
        (unplain(bytes[first..].first_chunk()?) | unplain(bytes.last_chunk()?) << (last - first)) >> (from - first);
    (bits != 0).then(|| from + bits.trailing_zeros() as usize)
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn unplain(lane: &[u8; 16]) -> u32 {
    use std::arch::x86_64::*;
    // SAFETY: as above.
    unsafe {
        let lane = _mm_loadu_si128(lane.as_ptr().cast());
        let [quotes, slashes] = [b'"', b'\\'].map(|needle| _mm_cmpeq_epi8(lane, _mm_set1_epi8(needle as i8)));
        let controls = _mm_cmpeq_epi8(_mm_min_epu8(lane, _mm_set1_epi8(0x1f)), lane);
        _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(quotes, slashes), controls)) as u32
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn unplain(lane: &[u8; 16]) -> u32 {
    lane.iter().rev().fold(0, |bits, byte| bits << 1 | u32::from(matches!(byte, b'"' | b'\\' | ..b' ')))
}

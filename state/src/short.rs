//! Byte strings compared and copied in line. Keys are short, and a call to `memcmp` costs more than its work.

use std::cmp::Ordering;

/// How many leading bytes the two share.
#[inline]
pub fn shared_prefix(left: &[u8], right: &[u8]) -> usize {
    let mut shared = 0;
    for (a, b) in left.as_chunks().0.iter().zip(right.as_chunks().0) {
        let difference = u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b);
        if difference != 0 {
            return shared + difference.trailing_zeros() as usize / 8;
        }
        shared += 8;
    }
    shared + left[shared..].iter().zip(&right[shared..]).take_while(|(a, b)| a == b).count()
}

#[inline]
pub fn order(left: &[u8], right: &[u8]) -> Ordering {
    let shared = shared_prefix(left, right);
    left.get(shared).cmp(&right.get(shared))
}

#[inline]
pub fn equal(left: &[u8], right: &[u8]) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> Option<([u8; N], [u8; N])> {
        Some((*bytes.first_chunk()?, *bytes.last_chunk()?))
    }
    left.len() == right.len()
        && match left.len() {
            ..4 => left.iter().eq(right),
            4..8 => ends::<4>(left) == ends(right),
            8..=16 => ends::<8>(left) == ends(right),
            _ => left == right,
        }
}

/// Appends bytes, which are usually few, without a call to `memcpy`.
#[inline]
pub fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    #[inline(always)]
    fn ends<const N: usize>(out: &mut Vec<u8>, bytes: &[u8]) {
        let (start, len) = (out.len(), bytes.len());
        out.extend_from_slice(&[0; 16]);
        out[start..][..N].copy_from_slice(&bytes[..N]);
        out[start + len - N..][..N].copy_from_slice(&bytes[len - N..]);
        out.truncate(start + len);
    }
    match bytes.len() {
        ..4 => bytes.iter().for_each(|&byte| out.push(byte)),
        4..8 => ends::<4>(out, bytes),
        8..=16 => ends::<8>(out, bytes),
        _ => out.extend_from_slice(bytes),
    }
}

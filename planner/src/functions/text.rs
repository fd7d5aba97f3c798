//! `split` and `tokenize`. The pieces are views into the text, so no bytes are copied.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ByteView, ListArray, StringViewArray};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use datafusion_common::Result;
use datafusion_expr::{ColumnarValue, ScalarUDF, Volatility};
use unicode_segmentation::UnicodeSegmentation;

use super::native::{Native, texts};

/// The longest string that an Arrow view holds within itself.
const INLINE_BYTES: usize = 12;
const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
const HIGH_BITS: u64 = 0x80 * EACH_BYTE;

pub(super) fn all() -> Vec<Arc<ScalarUDF>> {
    let function = |name, coerce, invoke| {
        let returns = |_: &[_]| DataType::new_list(DataType::Utf8View, true);
        Native { name, volatility: Volatility::Immutable, coerce, returns, invoke }.into()
    };
    vec![
        function("split", |given| texts(given, 1..=2), split),
        function("tokenize", |given| texts(given, 1..=1), tokenize),
    ]
}

fn split(arguments: &[ColumnarValue], rows: usize) -> Result<ArrayRef> {
    let texts = arguments[0].to_array(rows)?;
    let Some(separators) = arguments.get(1) else {
        return Ok(pieces(texts.as_string_view(), None, |_, line, out| line.words(|word| out.piece(line, word))));
    };
    let separators = separators.to_array(rows)?;
    Ok(pieces(texts.as_string_view(), separators.nulls(), |row, line, out| {
        match separators.as_string_view().value(row) {
            "" => out.piece(line, 0..line.text.len()),
            separator => line.text.split(separator).for_each(|piece| out.piece(line, line.range_of(piece))),
        }
    }))
}

fn tokenize(arguments: &[ColumnarValue], rows: usize) -> Result<ArrayRef> {
    let texts = arguments[0].to_array(rows)?;
    Ok(pieces(texts.as_string_view(), None, |_, line, out| {
        let is_plain = |byte: &u8| byte.is_ascii_lowercase() | byte.is_ascii_digit();
        let all_plain =
            line.text.as_bytes().iter().fold(true, |plain, byte| plain & (is_plain(byte) | (*byte == b' ')));
        line.words(|word| {
            if all_plain || line.padded[word.clone()].iter().all(is_plain) {
                return out.piece(line, word);
            }
            let text = &line.text[word];
            // Most words are letters with punctuation at their ends, which the full rules would only trim.
            let bare = text.trim_matches(|c: char| c.is_ascii_punctuation() && c != '_');
            if bare.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
                return out.lowercased(line, bare);
            }
            text.unicode_words().for_each(|word| out.lowercased(line, word));
        });
    }))
}

/// One input string.
struct Line<'a> {
    text: &'a str,
    /// The text, and at least 16 more bytes, so that reads of whole words need no care at its end.
    padded: &'a [u8],
    view: ByteView,
}

impl Line<'_> {
    fn range_of(&self, piece: &str) -> Range<usize> {
        let start = piece.as_ptr() as usize - self.text.as_ptr() as usize;
        start..start + piece.len()
    }

    /// Visits the pieces between runs of whitespace.
    #[inline]
    fn words(&self, mut visit: impl FnMut(Range<usize>)) {
        let len = self.text.len();
        if !self.text.is_ascii() && self.text.contains(|c: char| !c.is_ascii() && c.is_whitespace()) {
            return self.text.split_whitespace().for_each(|word| visit(self.range_of(word)));
        }
        let mut open: Option<usize> = None;
        for base in (0..len).step_by(64) {
            let block = (len - base).min(64);
            let chunks = &self.padded[base..].as_chunks::<8>().0[..block.div_ceil(8)];
            let spaces = chunks
                .iter()
                .zip(0..)
                .fold(0, |mask, (eight, at)| mask | (space_bits(u64::from_le_bytes(*eight)) << (at * 8)));
            let letters = !spaces & (u64::MAX >> (64 - block));
            let after_letter = (letters << 1) | u64::from(open.is_some());
            let (mut starts, mut ends) = (letters & !after_letter, !letters & after_letter);
            let next = |bits: &mut u64| {
                let at = base + bits.trailing_zeros() as usize;
                *bits &= bits.wrapping_sub(1);
                at
            };
            if ends != 0
                && let Some(start) = open.take()
            {
                visit(start..next(&mut ends));
            }
            while ends != 0 {
                visit(next(&mut starts)..next(&mut ends));
            }
            if starts != 0 {
                open = Some(next(&mut starts));
            }
        }
        if let Some(start) = open {
            visit(start..len);
        }
    }
}

/// A bit for each of eight bytes: whether it is a space, or one of tab to carriage return.
#[inline]
fn space_bits(bytes: u64) -> u64 {
    let at_least = |floor: u64| (bytes & !HIGH_BITS) + (0x80 - floor) * EACH_BYTE;
    let spaces = ((at_least(9) & !at_least(14)) | (at_least(32) & !at_least(33))) & !bytes & HIGH_BITS;
    spaces.wrapping_mul(0x0002_0408_1020_4081) >> 56
}

/// The views of the output, and the bytes of those pieces that are not in the input.
struct Pieces {
    views: Vec<u128>,
    own_bytes: Vec<u8>,
    own_buffer: u32,
}

impl Pieces {
    #[inline]
    fn piece(&mut self, line: &Line, range: Range<usize>) {
        let head = u128::from_le_bytes(*line.padded[range.start..].first_chunk().expect("the line is padded"));
        let len = range.len();
        let inline = (head & !(u128::MAX << (8 * len.min(INLINE_BYTES)))) << 32 | len as u128;
        let offset = line.view.offset.wrapping_add(range.start as u32);
        let shared = ByteView { length: len as u32, prefix: head as u32, buffer_index: line.view.buffer_index, offset };
        self.views.push(if len <= INLINE_BYTES { inline } else { shared.as_u128() });
    }

    fn lowercased(&mut self, line: &Line, word: &str) {
        let start = self.own_bytes.len();
        if word.is_ascii() {
            self.own_bytes.extend(word.bytes().map(|byte| byte.to_ascii_lowercase()));
        } else {
            self.own_bytes.extend(word.to_lowercase().bytes());
        }
        match &self.own_bytes[start..] {
            [] => {}
            same if same == word.as_bytes() => {
                self.own_bytes.truncate(start);
                self.piece(line, line.range_of(word));
            }
            lowered => self.views.push(arrow::array::make_view(lowered, self.own_buffer, start as u32)),
        }
    }
}

fn pieces(
    texts: &StringViewArray,
    also_null: Option<&NullBuffer>,
    mut cut: impl FnMut(usize, &Line, &mut Pieces),
) -> ArrayRef {
    let nulls = NullBuffer::union(texts.nulls(), also_null);
    let buffers = texts.data_buffers();
    let views = Vec::with_capacity(texts.total_buffer_bytes_used() / 5 + texts.len());
    let mut out = Pieces { views, own_bytes: Vec::new(), own_buffer: buffers.len() as u32 };
    let mut offsets = Vec::with_capacity(texts.len() + 1);
    let mut copy = Vec::new();
    offsets.push(0);
    for (row, &view) in texts.views().iter().enumerate() {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            let (text, view) = (texts.value(row), ByteView::from(view));
            let in_place =
                (text.len() > INLINE_BYTES).then(|| &buffers[view.buffer_index as usize][view.offset as usize..]);
            let padded = in_place.filter(|rest| rest.len() >= text.len() + 16).unwrap_or_else(|| {
                copy.clear();
                copy.extend_from_slice(text.as_bytes());
                copy.extend_from_slice(&[0; 16]);
                &copy
            });
            cut(row, &Line { text, padded, view }, &mut out);
        }
        offsets.push(out.views.len() as i32);
    }
    let buffers: Vec<Buffer> = buffers.iter().cloned().chain([out.own_bytes.into()]).collect();
    // SAFETY: each view is a piece of valid text, cut at character boundaries, in the buffer that it names.
    let values = unsafe { StringViewArray::new_unchecked(out.views.into(), buffers.into(), None) };
    let element = Arc::new(Field::new_list_field(DataType::Utf8View, true));
    Arc::new(ListArray::new(element, OffsetBuffer::new(offsets.into()), Arc::new(values), nulls))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_match_the_standard_library_at_every_length() {
        let alphabet =
            ["a", "B", " ", "\t", "7", "새", "\u{3000}", "'", ".", "_", "\u{1f}", "É", "longerthantwelve", "  "];
        let line = |seed: usize| {
            let pick = |at: usize| alphabet[(at * at * 7 + at * seed + seed / 3) % (seed % alphabet.len() + 1)];
            (0..seed % 150).map(pick).collect::<String>()
        };
        let lines: Vec<String> = (0..3000).map(line).collect();
        let input = [ColumnarValue::Array(Arc::new(StringViewArray::from_iter_values(&lines)))];
        let (words, tokens) = (split(&input, lines.len()).unwrap(), tokenize(&input, lines.len()).unwrap());
        let row = |lists: &ArrayRef, row| -> Vec<String> {
            lists.as_list::<i32>().value(row).as_string_view().iter().map(|word| word.unwrap().into()).collect()
        };
        words.to_data().validate_full().unwrap();
        tokens.to_data().validate_full().unwrap();
        for (number, line) in lines.iter().enumerate() {
            assert_eq!(row(&words, number), line.split_whitespace().collect::<Vec<_>>());
            assert_eq!(row(&tokens, number), line.unicode_words().map(str::to_lowercase).collect::<Vec<_>>());
        }
    }
}

//! Reads the stored rows of some keys from a snapshot.

use arrow::array::UInt32Array;
use arrow::datatypes::DataType;
use tine_runtime::{Bolt, Failure};
use tine_state::Key;

use super::read::Scan;
use super::{CHUNK_ROWS, Emitter};
use crate::row::{Codec, Encoded};

/// What a look-up compares: each column of the stored relation, with the input column that has its value.
pub struct Probe {
    pub bound: Vec<(usize, usize)>,
    pub keeps_unmatched: bool,
    pub nulls_match: bool,
}

/// Appends the stored rows that match each input row.
pub fn lookup(scan: Scan, inputs: &[DataType], probe: Probe) -> Result<impl Bolt + use<>, Failure> {
    let Scan { layout, types, mut wanted } = scan;
    let Probe { mut bound, keeps_unmatched, nulls_match } = probe;
    let sought = layout
        .bound_by(&bound.iter().map(|(column, _)| *column).collect::<Vec<_>>())
        .ok_or("this index does not serve the look-up")?;
    let input_keys: Vec<usize> = bound.iter().map(|(_, key)| *key).collect();
    let mut source_of =
        |column: &usize| bound.iter().position(|(own, _)| own == column).map(|position| bound.remove(position).1);
    let mut sources: Vec<usize> = layout.seekable().take(sought).filter_map(&mut source_of).collect();
    let (prefix, key) = (Codec::new(inputs, sources.split_off(layout.key.len()))?, Codec::new(inputs, sources)?);
    // What the index does not settle is compared afterwards.
    bound.iter().for_each(|(column, _)| wanted[*column] = types[*column].clone());
    let (stored_rest, input_rest) =
        (Codec::new(&types, bound.iter().map(|pair| pair.0))?, Codec::new(inputs, bound.iter().map(|pair| pair.1))?);
    let mut found = Emitter::new(layout.decoder(&types, &wanted)?);
    let mut sought: [Encoded; 3] = Default::default();
    let mut parents: Vec<u32> = Vec::new();
    let (mut check, mut unpacker) = (layout.decoder(&types, &wanted)?, layout.unpacker());

    Ok(super::stateless::each(move |batch, out| {
        let mut reader = out.transaction().snapshot.reader(layout.state);
        for (codec, encoded) in [&key, &prefix, &input_rest].into_iter().zip(&mut sought) {
            codec.encode_into(&batch.columns, batch.len, &[], encoded)?;
        }
        let [keys, prefixes, rests] = &sought;
        let nulls: Vec<_> =
            input_keys.iter().filter(|_| !nulls_match).filter_map(|&key| batch.columns[key].logical_nulls()).collect();
        let mut emit = |found: &mut Emitter<3>, parents: &mut Vec<u32>| {
            let mut joined = found.take()?;
            let is_each_once = parents.iter().copied().eq(0..batch.len as u32);
            let inputs = if is_each_once { batch.clone() } else { batch.take(&UInt32Array::from(parents.clone()))? };
            parents.clear();
            joined.columns.splice(..0, inputs.columns);
            out.emit(joined)
        };
        for row in 0..batch.len {
            let mut matched = false;
            if nulls.iter().all(|nulls| nulls.is_valid(row)) {
                reader.seek(Key::new(keys.row(row)), prefixes.row(row))?;
                unpacker.restart();
                while let Some(entry) = reader.next_entry()?.filter(|entry| entry.suffix.starts_with(prefixes.row(row)))
                {
                    unpacker.each_row(&entry, |parts, weight| {
                        if !stored_rest.is_empty() {
                            check.push(parts);
                            if stored_rest.encode(&check.finish()?, 1)?.row(0) != rests.row(row) {
                                return Ok(());
                            }
                        }
                        matched = true;
                        found.push(parts, batch.weight(row) * weight);
                        parents.push(row as u32);
                        if parents.len() >= CHUNK_ROWS { emit(&mut found, &mut parents) } else { Ok(()) }
                    })?;
                }
            }
            if keeps_unmatched && !matched {
                found.push_nulls(batch.weight(row));
                parents.push(row as u32);
            }
        }
        emit(&mut found, &mut parents)
    }))
}

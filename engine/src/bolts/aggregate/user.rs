//! A user's aggregate.
//!
//! A combiner's rows are folded into a value on the worker that has them. Those of a reducer or an aggregator travel
//! to the group's owner, encoded so that they sort in their order of arrival. There a reducer folds them into its
//! value, and an aggregator keeps them for as long as the batch or window lasts.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use tine_planner::plan::{Call, Expr, Role, UserCall};
use tine_runtime::{Batch, Collector, Failure, Reject};
use tine_state::varint;

use super::{Accumulator, Failures, picked};
use crate::evaluate::RAW_CHARS_MAX;
use crate::functions::datum::fitted;
use crate::functions::{Code, blame};
use crate::row::{Codec, Decoder};
use crate::{Datum, Emitter, Tuple};

#[derive(Clone, Default)]
struct Group {
    value: Vec<u8>,
    rows: Vec<Vec<u8>>,
}

pub struct User {
    call: Call,
    user: UserCall,
    code: Code,
    arguments: Vec<usize>,
    inputs: Vec<DataType>,
    result: DataType,
    /// The order, then the arguments.
    codec: Codec,
    groups: Vec<Group>,
    heap_bytes: usize,
    /// What was left out, and why.
    rejects: Vec<(String, String)>,
}

impl User {
    pub fn new(
        call: &Call,
        user: &UserCall,
        code: Code,
        inputs: &[DataType],
        result: &DataType,
    ) -> Result<Self, Failure> {
        let arguments: Vec<usize> = call.arguments.iter().filter_map(Expr::as_column).collect();
        Ok(Self {
            codec: Codec::ordered(inputs, &call.order)?.then(inputs, arguments.clone())?,
            call: call.clone(),
            user: user.clone(),
            code,
            arguments,
            inputs: inputs.to_vec(),
            result: result.clone(),
            groups: Vec::new(),
            heap_bytes: 0,
            rejects: Vec::new(),
        })
    }

    fn fold(&mut self, group: usize, columns: &[ArrayRef], rows: impl Iterator<Item = usize>) -> Result<(), Failure> {
        let tuples: Vec<Tuple> = rows.map(|row| Tuple { fields: &self.user.fields, columns, row }).collect();
        if let (Code::Fold(code), false) = (&self.code, tuples.is_empty()) {
            let value = &mut self.groups[group].value;
            let folded = code.fold(value, &tuples, &mut |tuple, reason| self.rejects.push((tuple.to_string(), reason)));
            let folded = folded.map_err(|failure| blame(&self.user.name, failure))?;
            self.heap_bytes += folded.len().saturating_sub(value.len());
            *value = folded;
        }
        Ok(())
    }

    /// The result of a group whose rows are in `columns` from `start` on.
    fn result(&mut self, group: usize, columns: &[ArrayRef], start: usize) -> Result<Result<Datum, String>, Failure> {
        let rows = start..start + self.groups[group].rows.len();
        let code = match self.code.clone() {
            Code::Whole(code) => code,
            Code::Fold(code) => {
                self.groups[group].rows.clear();
                self.fold(group, columns, rows)?;
                return Ok(code
                    .result(&self.groups[group].value)
                    .map_err(|failure| blame(&self.user.name, failure))?);
            }
            Code::Scalar(_) | Code::Table(_) => return Err(blame(&self.user.name, "it is not an aggregate").into()),
        };
        let tuples: Vec<Tuple> = rows.map(|row| Tuple { fields: &self.user.fields, columns, row }).collect();
        let (mut emitter, mut failed) = (Emitter::new(self.user.outputs.len()), Vec::new());
        let outcome = code.run(&tuples, &mut emitter, &mut |tuple, reason| {
            failed.push(tuple.row - start);
            self.rejects.push((tuple.to_string(), reason));
        });
        // A window is gone through again when it grows, and must not report a row twice.
        let mut places = 0..;
        self.groups[group].rows.retain(|_| places.next().is_some_and(|place| failed.binary_search(&place).is_err()));
        let mut values = emitter.values.into_iter();
        let mut row = || match self.user.outputs.as_slice() {
            [_] => values.next().into(),
            several => Datum::Struct(several.iter().map(|output| output.name.clone()).zip(&mut values).collect()),
        };
        Ok(outcome.map(|()| Datum::List((0..emitter.len).map(|_| row()).collect())))
    }
}

impl Accumulator for User {
    fn resize(&mut self, groups: usize) {
        if groups == 0 {
            (self.groups, self.heap_bytes) = (Vec::new(), 0);
        }
        self.groups.resize(groups, Group::default());
    }

    fn update(&mut self, groups: &[u32], batch: &Batch) -> Result<(), Failure> {
        let picked = picked(&self.call, batch);
        let rows = (0..batch.len).filter(|&row| picked.as_ref().is_none_or(|picked| picked.is_valid(row)));
        let rows = rows.flat_map(|row| (0..batch.weight(row)).map(move |_| row));
        if self.user.role == Role::Combiner {
            let (mut rows, columns) = (rows.collect::<Vec<_>>(), batch.project(&self.arguments).columns);
            rows.sort_by_key(|&row| groups[row]);
            let mut runs = rows.chunk_by(|&a, &b| groups[a] == groups[b]);
            return runs.try_for_each(|rows| self.fold(groups[rows[0]] as usize, &columns, rows.iter().copied()));
        }
        let encoded = self.codec.encode(&batch.columns, batch.len)?;
        for row in rows {
            self.heap_bytes += encoded.row(row).len() + 2 * size_of::<Vec<u8>>();
            self.groups[groups[row] as usize].rows.push(encoded.row(row).into());
        }
        Ok(())
    }

    fn save(&self, group: usize, out: &mut Vec<u8>) {
        let Group { value, rows } = &self.groups[group];
        varint::write_bytes(out, value);
        varint::write(out, rows.len() as u64);
        rows.iter().for_each(|row| varint::write_bytes(out, row));
    }

    fn merge(&mut self, group: usize, saved: &mut &[u8], times: i64) -> Option<()> {
        let (own, value) = (&mut self.groups[group], varint::read_bytes(saved)?);
        for _ in (0..times).filter(|_| !value.is_empty()) {
            match &self.code {
                Code::Fold(code) if !own.value.is_empty() => match code.combine(&own.value, value) {
                    Ok(Ok(combined)) => own.value = combined,
                    Ok(Err(reason)) => {
                        let partial = code.result(value).ok()?.unwrap_or_default();
                        self.rejects.push((format!("rows that combine to {partial}"), reason));
                    }
                    // The group's own value is the stored one. Evaluating it says what is wrong with it.
                    Err(_) => code.result(&own.value).err().map(drop)?,
                },
                _ => own.value = value.into(),
            }
        }
        for _ in 0..varint::read(saved)? {
            own.rows.extend(std::iter::repeat_n(varint::read_bytes(saved)?.to_vec(), times.max(0) as usize));
        }
        Some(())
    }

    fn evaluate(&mut self, failures: &mut Failures) -> Result<ArrayRef, Failure> {
        let mut rows = Decoder::new(&self.inputs, [&self.codec]);
        for group in &mut self.groups {
            group.rows.sort_unstable();
            group.rows.iter().for_each(|row| rows.push([row]));
        }
        let all = rows.finish()?;
        let columns: Vec<ArrayRef> = self.arguments.iter().map(|&column| all[column].clone()).collect();
        let (mut results, mut start, name) = (Vec::new(), 0, self.user.name.clone());
        let mut fail = |group, reason| failures.push((group, blame(&name, reason)));
        for group in 0..self.groups.len() {
            let count = self.groups[group].rows.len();
            results.push(self.result(group, &columns, start)?.map_err(|reason| fail(group, reason)).ok().into());
            start += count;
        }
        Ok(fitted(results, &self.result, fail)?)
    }

    fn bytes(&self) -> usize {
        self.groups.len() * size_of::<Group>() + self.heap_bytes
    }

    fn report(&mut self, origin: &str, out: &mut Collector) {
        for (raw, reason) in self.rejects.drain(..) {
            let (raw, reason) = (raw.chars().take(RAW_CHARS_MAX).collect(), blame(&self.user.name, reason));
            out.reject(Reject { origin: origin.into(), position: None, reason, raw });
        }
    }
}

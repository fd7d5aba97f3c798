//! GROUP BY. Each worker first combines its own rows, so that a hot key costs the exchange one row.
//! Each key's owner then merges the partial results into the stored ones.

mod accumulators;
mod collected;
mod combine;
mod exact;
mod key_table;
mod merge;
mod user;

use arrow::datatypes::DataType;
use tine_planner::plan::{Aggregate, Call, Function, Moment};
use tine_runtime::Failure;

pub use accumulators::{Accumulator, Failures, accumulator, picked};
pub use collected::Collected;
pub use combine::Combine;
pub use key_table::KeyTable;
pub use merge::Merge;

use crate::Functions;
use crate::layout::Layout;
use crate::row::Codec;

/// Where one call's result comes from.
#[derive(Clone, Copy)]
enum Source {
    /// A number in [`Shape::accumulated`].
    Accumulator(usize),
    /// The group's values, which are kept in order in a second state. A number in [`Shape::collected`].
    Values(usize),
}

/// What the bolts of one aggregate agree on.
#[derive(Clone)]
pub struct Shape {
    spec: Aggregate,
    inputs: Vec<Vec<DataType>>,
    types: Vec<DataType>,
    /// The keys are split between the state's key and suffix, and the results are its value.
    layout: Layout,
    expiry: Option<Moment>,
    functions: Functions,
    sources: Vec<Source>,
    /// Each with its result's type. The first counts the group's rows.
    accumulated: Vec<(Call, DataType)>,
    pub collected: Vec<(Call, DataType)>,
}

/// Whether a call can be kept current without its group's values.
pub fn accumulates(call: &Call, append_only: bool) -> bool {
    match call.function {
        Function::Count | Function::Sum | Function::Avg | Function::Variance { .. } | Function::User(_) => true,
        Function::First { .. } => append_only,
        Function::Single | Function::PercentileDisc | Function::Recomputed(_) => false,
    }
}

impl Shape {
    pub fn new(
        spec: &Aggregate,
        inputs: Vec<Vec<DataType>>,
        types: &[DataType],
        layout: Layout,
        expiry: Option<Moment>,
        functions: Functions,
    ) -> Self {
        let rows = Call { function: Function::Count, input: 0, arguments: Vec::new(), order: Vec::new(), filter: None };
        let (mut accumulated, mut collected) = (vec![(rows, DataType::Int64)], Vec::new());
        let place = |list: &mut Vec<(Call, DataType)>, call: (Call, DataType)| {
            list.iter().position(|known| *known == call).unwrap_or_else(|| {
                list.push(call);
                list.len() - 1
            })
        };
        let source = |(call, of): (&Call, &DataType)| match accumulates(call, spec.append_only) {
            true => Source::Accumulator(place(&mut accumulated, (call.clone(), of.clone()))),
            false => Source::Values(place(&mut collected, (call.clone(), of.clone()))),
        };
        let sources = spec.calls.iter().zip(&types[spec.keys..]).map(source).collect();
        Self {
            spec: spec.clone(),
            inputs,
            types: types.to_vec(),
            layout,
            expiry,
            functions,
            sources,
            accumulated,
            collected,
        }
    }

    fn accumulators(&self) -> Result<Vec<Box<dyn Accumulator>>, Failure> {
        let build = |(call, of): &(Call, DataType)| match (&call.function, &self.inputs[call.input]) {
            (Function::User(own), inputs) => {
                Ok(Box::new(user::User::new(call, own, self.functions.code(own)?, inputs, of)?) as _)
            }
            (_, inputs) => accumulator(call, inputs, of),
        };
        self.accumulated.iter().map(build).collect()
    }

    /// The codecs of the state's key and suffix.
    fn key_codecs(&self) -> Result<[Codec; 2], Failure> {
        Ok([Codec::new(&self.types, self.layout.key.clone())?, Codec::new(&self.types, self.layout.suffix.clone())?])
    }

    /// The bolt that sends the values of collected call `number` to their group's owner.
    pub fn collector(&self, number: usize) -> Result<impl tine_runtime::Bolt + use<>, Failure> {
        let (call, of) = &self.collected[number];
        let [key, _] = self.key_codecs()?;
        Ok(Collected::new(call, &self.inputs[call.input], of)?.into_bolt(key, number, self.expiry))
    }
}

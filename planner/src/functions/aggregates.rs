//! Aggregates that DataFusion lacks or types differently. It only resolves them: the engine runs them.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int32Array};
use arrow::datatypes::DataType;
use datafusion_common::{Result, exec_err, internal_err, plan_err};
use datafusion_expr::function::AccumulatorArgs;
use datafusion_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, ScalarUDF, Signature, Volatility};

use super::native::Native;

/// Gathers the rows of a subquery that must give at most one.
pub(crate) const SINGLE: &str = "single_value";
/// Takes the value out of what [`SINGLE`] gathered. It is a separate step so that only a row that uses it can fail.
pub(crate) const ONLY: &str = "only_value";

#[derive(Debug, PartialEq, Eq, Hash)]
struct Declared {
    name: &'static str,
    aliases: Vec<String>,
    signature: Signature,
}

pub(super) fn all() -> Vec<Arc<AggregateUDF>> {
    let declare = |(name, aliases): (_, &[&str])| {
        let aliases = aliases.iter().map(ToString::to_string).collect();
        Arc::new(AggregateUDF::new_from_impl(Declared {
            name,
            aliases,
            signature: Signature::user_defined(Volatility::Immutable),
        }))
    };
    [("avg", &["mean"][..]), (SINGLE, &[]), ("percentile_disc", &["quantile_disc"])].map(declare).into()
}

pub(super) fn only_value() -> Arc<ScalarUDF> {
    Native {
        name: ONLY,
        volatility: Volatility::Immutable,
        coerce: |given| matches!(given, [DataType::List(_)]).then(|| given.to_vec()),
        returns: |given| {
            if let DataType::List(element) = &given[0] { element.data_type().clone() } else { DataType::Null }
        },
        invoke: |arguments, rows| {
            let lists = arguments[0].to_array(rows)?;
            let lists = lists.as_list::<i32>();
            let place = |row: usize| match if lists.is_valid(row) { lists.value_length(row) } else { 0 } {
                0 => Ok(None),
                1 => Ok(Some(lists.offsets()[row])),
                _ => exec_err!("a subquery used as a value gave more than one row"),
            };
            Ok(arrow::compute::take(lists.values(), &(0..rows).map(place).collect::<Result<Int32Array>>()?, None)?)
        },
    }
    .into()
}

impl AggregateUDFImpl for Declared {
    fn name(&self) -> &str {
        self.name
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        match (self.name, arguments) {
            ("avg", [DataType::Null]) => Ok(vec![DataType::Float64]),
            ("avg", [value]) if value.is_numeric() || matches!(value, DataType::Duration(_)) => Ok(arguments.to_vec()),
            (SINGLE, [_]) => Ok(arguments.to_vec()),
            ("percentile_disc", [value, fraction]) if fraction.is_numeric() => {
                Ok(vec![value.clone(), DataType::Float64])
            }
            _ => plan_err!("{} does not take these arguments", self.name),
        }
    }

    /// DataFusion's mean of decimals keeps only four more digits, so ours is a float.
    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match self.name {
            "avg" if arguments[0].is_numeric() => DataType::Float64,
            SINGLE => DataType::new_list(arguments[0].clone(), true),
            _ => arguments[0].clone(),
        })
    }

    fn supports_within_group_clause(&self) -> bool {
        self.name == "percentile_disc"
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.name {
            // The engine has its own mean only for numbers.
            "avg" => datafusion_functions_aggregate::average::avg_udaf().accumulator(arguments),
            name => internal_err!("{name} is run by Tine's engine"),
        }
    }
}

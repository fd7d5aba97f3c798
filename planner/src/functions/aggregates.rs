//! Aggregates that DataFusion lacks or types differently. It only resolves them: the engine runs them.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::{Result, internal_err, plan_err};
use datafusion_expr::function::AccumulatorArgs;
use datafusion_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

/// The value of a subquery that must give at most one row.
pub(crate) const SINGLE: &str = "single_value";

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
        Ok(if self.name == "avg" && arguments[0].is_numeric() { DataType::Float64 } else { arguments[0].clone() })
    }

    fn supports_within_group_clause(&self) -> bool {
        self.name == "percentile_disc"
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("{} is run by Tine's engine", self.name)
    }
}

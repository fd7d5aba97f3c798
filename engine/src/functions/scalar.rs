//! A user's scalar function or filter, within an expression that DataFusion evaluates.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion_common::{DataFusionError, Result};
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use tine_planner::plan::UserCall;

use super::{blame, guarded};
use crate::Failure;
use crate::evaluate::conform;

/// Takes the arguments' names, the arguments, and the number of rows.
pub type Vectorised = Arc<dyn Fn(&[String], &[ArrayRef], usize) -> Result<ArrayRef, Failure> + Send + Sync>;

struct Scalar {
    call: UserCall,
    code: Vectorised,
    signature: Signature,
}

pub fn udf(call: &UserCall, code: Vectorised, inputs: Vec<DataType>) -> Arc<ScalarUDF> {
    let signature = match inputs.is_empty() {
        true => Signature::nullary(Volatility::Volatile),
        false => Signature::exact(inputs, Volatility::Volatile),
    };
    Arc::new(ScalarUDF::new_from_impl(Scalar { call: call.clone(), code, signature }))
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.call.fmt(f)
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.call == other.call
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.call.hash(state);
    }
}

impl ScalarUDFImpl for Scalar {
    fn name(&self) -> &str {
        &self.call.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.call.outputs[0].data_type.clone())
    }

    fn invoke_with_args(&self, given: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = given.number_rows;
        let arguments = given.args.into_iter().map(|argument| argument.into_array(rows)).collect::<Result<Vec<_>>>()?;
        let run = || -> Result<ArrayRef, Failure> {
            match guarded(|| (self.code)(&self.call.fields, &arguments, rows))?? {
                values if values.len() == rows => Ok(conform(values, &self.call.outputs[0].data_type)?),
                values => Err(format!("it gave {} values for {rows} rows", values.len()).into()),
            }
        };
        run().map(ColumnarValue::Array).map_err(|reason| DataFusionError::Execution(blame(&self.call.name, reason)))
    }
}

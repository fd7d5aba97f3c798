use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion_common::{Result, plan_datafusion_err};
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

/// A scalar function of Tine's own, as a row of a table.
#[derive(Debug)]
pub(super) struct Native {
    pub name: &'static str,
    pub volatility: Volatility,
    /// The types to convert the arguments to, or `None` if it does not take them.
    pub coerce: fn(&[DataType]) -> Option<Vec<DataType>>,
    pub returns: fn(&[DataType]) -> DataType,
    /// Takes the arguments and the number of rows.
    pub invoke: fn(&[ColumnarValue], usize) -> Result<ArrayRef>,
}

#[derive(Debug)]
struct Function(Native, Signature);

impl From<Native> for Arc<ScalarUDF> {
    fn from(native: Native) -> Self {
        let signature = match (native.coerce)(&[]) {
            Some(_) => Signature::nullary(native.volatility),
            None => Signature::user_defined(native.volatility),
        };
        Arc::new(ScalarUDF::new_from_impl(Function(native, signature)))
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.0.name == other.0.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.name.hash(state);
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.0.name
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        (self.0.coerce)(arguments).ok_or_else(|| plan_datafusion_err!("{} does not take these arguments", self.0.name))
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok((self.0.returns)(arguments))
    }

    fn should_evaluate_const(&self, _: &[&datafusion_common::ScalarValue]) -> bool {
        self.0.volatility == Volatility::Immutable
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_constant = call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        if is_constant {
            let value = (self.0.invoke)(&call.args, 1)?;
            return datafusion_common::ScalarValue::try_from_array(&value, 0).map(ColumnarValue::Scalar);
        }
        (self.0.invoke)(&call.args, call.number_rows).map(ColumnarValue::Array)
    }
}

/// Takes a number of text arguments within `counts`.
pub(super) fn texts(arguments: &[DataType], counts: std::ops::RangeInclusive<usize>) -> Option<Vec<DataType>> {
    let fits = counts.contains(&arguments.len())
        && arguments.iter().all(|argument| argument.is_string() || argument.is_null());
    fits.then(|| vec![DataType::Utf8View; arguments.len()])
}

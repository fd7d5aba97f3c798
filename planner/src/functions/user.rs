//! Users' functions as DataFusion sees them. It only resolves them: the engine has their code.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::{Result, exec_err};
use datafusion_expr::function::AccumulatorArgs;
use datafusion_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};

use crate::Column;
use crate::plan::{Role, UserCall};

/// What the planner must know of a user's function.
#[derive(Clone)]
pub struct Declaration {
    pub role: Role,
    /// `None` takes any arguments as they are.
    pub inputs: Option<Vec<DataType>>,
    pub outputs: Vec<Column>,
}

/// The functions that the program which embeds Tine has added.
pub trait Registered: Send + Sync {
    fn declaration(&self, name: &str) -> Option<Declaration>;
    fn names(&self) -> Vec<String>;
}

/// One call. Its name is of the planner's making, so that no rule takes it for a built-in function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Bound {
    pub name: String,
    pub call: UserCall,
    inputs: Option<Vec<DataType>>,
    signature: Signature,
}

impl Bound {
    pub fn new(number: usize, call: UserCall, inputs: Option<Vec<DataType>>) -> Self {
        let volatility = if call.role.is_aggregate() { Volatility::Immutable } else { Volatility::Volatile };
        let signature =
            if call.fields.is_empty() { Signature::nullary(volatility) } else { Signature::user_defined(volatility) };
        Self { name: format!("{}#{number}", call.name), call, inputs, signature }
    }

    pub fn scalar(self) -> Option<Arc<ScalarUDF>> {
        (!self.call.role.is_aggregate()).then(|| Arc::new(ScalarUDF::new_from_impl(self)))
    }

    pub fn aggregate(self) -> Option<Arc<AggregateUDF>> {
        self.call.role.is_aggregate().then(|| Arc::new(AggregateUDF::new_from_impl(self)))
    }

    fn coerced(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        Ok(self.inputs.as_deref().unwrap_or(arguments).to_vec())
    }
}

/// The call and its arguments, if the expression is one of a user's function.
pub(crate) fn user_call(expr: &Expr) -> Option<(&UserCall, &[Expr])> {
    match expr {
        Expr::Alias(alias) => user_call(&alias.expr),
        Expr::ScalarFunction(call) => Some((&call.func.inner().downcast_ref::<Bound>()?.call, &call.args)),
        Expr::AggregateFunction(call) => Some((user_aggregate(&call.func)?, &call.params.args)),
        _ => None,
    }
}

pub(crate) fn user_aggregate(function: &AggregateUDF) -> Option<&UserCall> {
    Some(&function.inner().downcast_ref::<Bound>()?.call)
}

impl ScalarUDFImpl for Bound {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.coerced(arguments)
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.call.result())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        exec_err!("{} is not run while planning", self.call.name)
    }
}

impl AggregateUDFImpl for Bound {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.coerced(arguments)
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.call.result())
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        exec_err!("{} is not run while planning", self.call.name)
    }
}

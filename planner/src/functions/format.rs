//! DataFusion's `to_char`, called once for each run of rows in the same second, as a stream's rows mostly are.

use std::sync::Arc;

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use datafusion_common::Result;
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

#[derive(Debug, PartialEq, Eq, Hash)]
struct ToChar(Arc<ScalarUDF>);

pub(super) fn to_char() -> Arc<ScalarUDF> {
    Arc::new(ScalarUDF::new_from_impl(ToChar(datafusion_functions::datetime::to_char())))
}

impl ScalarUDFImpl for ToChar {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8View)
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut runs = None;
        // Only the patterns %f, %.3f and their kin, and %+, show part of a second.
        if let [ColumnarValue::Array(times), ColumnarValue::Scalar(pattern)] = &mut call.args[..]
            && pattern.try_as_str().flatten().is_some_and(|pattern| !pattern.contains(['f', '+']))
            && matches!(times.data_type(), DataType::Timestamp(TimeUnit::Microsecond, _))
        {
            let (mut firsts, mut last) = (Vec::new(), None);
            let run_of = |(time, row): (Option<i64>, u32)| {
                let second = Some(time.map(|time| time.div_euclid(1_000_000)));
                firsts.extend((std::mem::replace(&mut last, second) != second).then_some(row));
                firsts.len() as u32 - 1
            };
            runs = Some(UInt32Array::from_iter_values(
                times.as_primitive::<TimestampMicrosecondType>().iter().zip(0..).map(run_of),
            ));
            *times = take(times, &UInt32Array::from(firsts), None)?;
            call.number_rows = times.len();
        }
        Ok(match (self.0.inner().invoke_with_args(call)?, runs) {
            (ColumnarValue::Array(texts), Some(runs)) => {
                ColumnarValue::Array(take(&cast(&texts, &DataType::Utf8View)?, &runs, None)?)
            }
            (texts, _) => texts.cast_to(&DataType::Utf8View, None)?,
        })
    }
}

use std::sync::Arc;

use arrow::array::{BooleanArray, Int64Array};
use arrow::datatypes::DataType;
use datafusion_expr::Operator;
use serde::{Deserialize, Serialize};

use super::{Literal, UserCall};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Expr {
    Column(usize),
    Literal(Literal),
    /// One of a call's arguments.
    Argument(usize, DataType),
    /// The batch's clock.
    Now,
    Call(Func, Vec<Expr>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Func {
    /// AND and OR take any number of operands, so that a long chain is not a deep tree.
    Binary(Binary),
    Not,
    IsNull,
    /// Pairs of a condition and a result, then the result otherwise.
    Case,
    Cast(DataType),
    TryCast(DataType),
    /// Whether the first operand is among the others.
    In,
    Like {
        ignores_case: bool,
    },
    /// One of [`functions`](crate::functions).
    Named(String),
    User(Box<UserCall>),
}

macro_rules! binary_operators {
    ($($name:ident)*) => {
        /// Named as in DataFusion, but ours to keep stable.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Binary {
            $($name),*
        }

        impl Binary {
            pub(crate) fn of(operator: Operator) -> Option<Self> {
                match operator {
                    $(Operator::$name => Some(Self::$name),)*
                    _ => None,
                }
            }

            pub fn operator(self) -> Operator {
                match self {
                    $(Self::$name => Operator::$name),*
                }
            }
        }
    };
}

binary_operators! {
    Eq NotEq Lt LtEq Gt GtEq Plus Minus Multiply Divide Modulo And Or IsDistinctFrom IsNotDistinctFrom
    RegexMatch RegexIMatch RegexNotMatch RegexNotIMatch LikeMatch ILikeMatch NotLikeMatch NotILikeMatch
    BitwiseAnd BitwiseOr BitwiseXor BitwiseShiftRight BitwiseShiftLeft StringConcat
}

impl Expr {
    pub(crate) fn null(data_type: &DataType) -> Self {
        Self::Literal(Literal::null(data_type))
    }

    pub(crate) fn int(value: i64) -> Self {
        Self::Literal(Literal(Arc::new(Int64Array::from(vec![value]))))
    }

    pub(crate) fn boolean(value: bool) -> Self {
        Self::Literal(Literal(Arc::new(BooleanArray::from(vec![value]))))
    }

    pub(crate) fn named(name: &str, arguments: Vec<Self>) -> Self {
        Self::Call(Func::Named(name.into()), arguments)
    }

    pub(crate) fn apply(self, func: Func) -> Self {
        Self::Call(func, vec![self])
    }

    pub(crate) fn not_null(self) -> Self {
        self.apply(Func::IsNull).apply(Func::Not)
    }

    pub(crate) fn binary(self, operator: Binary, other: Self) -> Self {
        Self::Call(Func::Binary(operator), vec![self, other])
    }

    pub fn as_column(&self) -> Option<usize> {
        if let Self::Column(column) = self { Some(*column) } else { None }
    }

    /// Whether `test` holds for this or anything within it.
    pub fn any(&self, test: &mut impl FnMut(&Self) -> bool) -> bool {
        test(self) || matches!(self, Self::Call(_, operands) if operands.iter().any(|operand| operand.any(test)))
    }

    pub fn visit_columns(&self, mut visit: impl FnMut(usize)) {
        self.any(&mut |expr| {
            expr.as_column().into_iter().for_each(&mut visit);
            false
        });
    }

    /// Replaces each column.
    pub(crate) fn substitute(&self, column: &impl Fn(usize) -> Self) -> Self {
        match self {
            Self::Column(position) => column(*position),
            Self::Call(func, operands) => {
                Self::Call(func.clone(), operands.iter().map(|operand| operand.substitute(column)).collect())
            }
            other => other.clone(),
        }
    }

    /// The function that makes its value differ from one evaluation to the next, if any.
    pub(crate) fn volatile_function(&self) -> Option<String> {
        let mut found = None;
        self.any(&mut |expr| {
            found = match expr {
                Self::Now => Some("now".into()),
                Self::Call(Func::User(call), _) => Some(call.name.clone()),
                Self::Call(Func::Named(name), _) if crate::functions::is_volatile(name) => Some(name.clone()),
                _ => None,
            };
            found.is_some()
        });
        found
    }
}

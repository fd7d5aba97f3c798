//! SQL's type names, where Tine's meaning differs from DataFusion's.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion_expr::planner::TypePlanner;
use sqlparser::ast::{DataType as Sql, ExactNumberInfo, TimezoneInfo};

use crate::Error;
use crate::functions::timestamp_type;

/// It holds the types of a prepared statement's arguments, which are named `$1`, `$2`…
#[derive(Debug)]
pub(super) struct Types(pub Vec<Option<DataType>>);

impl TypePlanner for Types {
    fn plan_type(&self, sql: &Sql) -> datafusion_common::Result<Option<DataType>> {
        Ok(Some(match sql {
            // Microseconds, as in PostgreSQL: nanoseconds would end in 2262.
            Sql::Timestamp(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => timestamp_type(true),
            Sql::Timestamp(..) | Sql::Datetime(_) => timestamp_type(false),
            Sql::Custom(name, _) if name.to_string().eq_ignore_ascii_case("timestamp_ltz") => timestamp_type(true),
            Sql::Custom(name, _) => {
                return Ok(super::arguments::position(&name.to_string()).and_then(|at| self.0.get(at)?.clone()));
            }
            Sql::Time(_, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => DataType::Time64(TimeUnit::Microsecond),
            Sql::Float(ExactNumberInfo::None) => DataType::Float64,
            Sql::Bytes(_) | Sql::Blob(_) | Sql::Binary(_) | Sql::Varbinary(_) => DataType::Binary,
            Sql::JSON | Sql::JSONB | Sql::Uuid | Sql::Char(_) | Sql::Character(_) | Sql::CharacterVarying(_) => {
                DataType::Utf8View
            }
            _ => return Ok(None),
        }))
    }
}

pub(super) fn unknown_type(sql: &Sql) -> Error {
    let known = [
        "BIGINT",
        "BOOLEAN",
        "BYTEA",
        "DATE",
        "DECIMAL",
        "DOUBLE",
        "FLOAT",
        "INT",
        "INTEGER",
        "INTERVAL",
        "JSON",
        "REAL",
        "SMALLINT",
        "TEXT",
        "TIME",
        "TIMESTAMP",
        "TIMESTAMPTZ",
        "VARCHAR",
    ];
    Error::unknown("type", &sql.to_string(), known)
}

/// A type as SQL spells it.
pub fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Null => "NULL",
        DataType::Boolean => "BOOLEAN",
        DataType::Int8 => "TINYINT",
        DataType::Int16 => "SMALLINT",
        DataType::Int32 => "INT",
        DataType::Int64 => "BIGINT",
        DataType::UInt8 => "TINYINT UNSIGNED",
        DataType::UInt16 => "SMALLINT UNSIGNED",
        DataType::UInt32 => "INT UNSIGNED",
        DataType::UInt64 => "BIGINT UNSIGNED",
        DataType::Float32 => "REAL",
        DataType::Float64 => "DOUBLE",
        DataType::Date32 | DataType::Date64 => "DATE",
        DataType::Time32(_) | DataType::Time64(_) => "TIME",
        DataType::Timestamp(_, None) => "TIMESTAMP",
        DataType::Timestamp(_, Some(_)) => "TIMESTAMPTZ",
        DataType::Interval(_) | DataType::Duration(_) => "INTERVAL",
        text if text.is_string() => "TEXT",
        bytes if bytes.is_binary() => "BYTEA",
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            return format!("DECIMAL({precision}, {scale})");
        }
        DataType::List(element) | DataType::LargeList(element) => {
            return format!("{}[]", type_name(element.data_type()));
        }
        DataType::Struct(fields) => {
            let fields: Vec<String> =
                fields.iter().map(|field| format!("{} {}", field.name(), type_name(field.data_type()))).collect();
            return format!("STRUCT<{}>", fields.join(", "));
        }
        other => return other.to_string(),
    }
    .into()
}

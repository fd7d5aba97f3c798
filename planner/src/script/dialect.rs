use std::any::TypeId;

use sqlparser::dialect::{Dialect, GenericDialect, Precedence};

/// PostgreSQL's syntax, with the additions that Flink and DuckDB users reach for.
#[derive(Debug)]
pub(crate) struct TineDialect;

macro_rules! supported {
    ($($feature:ident)*) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for TineDialect {
    /// sqlparser gates much of its grammar on the dialect's type.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_delimited_identifier_start(&self, ch: char) -> bool {
        ch == '"' || ch == '`'
    }

    fn is_identifier_start(&self, ch: char) -> bool {
        ch.is_alphabetic() || ch == '_'
    }

    fn is_identifier_part(&self, ch: char) -> bool {
        ch.is_alphanumeric() || ch == '_'
    }

    /// `doc ->> 'a' = 'b'` must compare last, as in PostgreSQL.
    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::PgOther => GenericDialect.prec_value(Precedence::PlusMinus) - 1,
            other => GenericDialect.prec_value(other),
        }
    }

    supported! {
        allow_extract_custom allow_extract_single_quotes supports_array_typedef_with_brackets
        supports_bitwise_shift_operators supports_comma_separated_trim supports_dictionary_syntax
        supports_filter_during_aggregation supports_from_first_select supports_group_by_expr supports_left_associative_joins_without_parens
        supports_nested_comments supports_numeric_literal_underscores supports_order_by_all
        supports_projection_trailing_commas supports_parens_around_table_factor supports_pipe_operator
        supports_select_wildcard_except supports_select_wildcard_exclude supports_select_wildcard_replace
        supports_string_escape_constant supports_struct_literal supports_table_versioning
        supports_unicode_string_literal supports_window_clause_named_window_reference
        supports_window_function_null_treatment_arg
    }
}

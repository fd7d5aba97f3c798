//! No bytes make a record decoder panic, or build an invalid column.
#![no_main]

use std::sync::{Arc, LazyLock};

use arrow_schema::{DataType, Field, TimeUnit};
use tine_connectors::{Decoder, SourceColumn, SourceSpec};
use tine_runtime::{Batch, Failure, Output, Reject};

struct Validator;

impl Output for Validator {
    fn emit(&mut self, batch: Batch) -> Result<(), Failure> {
        for column in &batch.columns {
            assert_eq!(column.len(), batch.len);
            column.to_data().validate_full().unwrap();
        }
        Ok(())
    }

    fn reject(&mut self, _: Reject) {}
}

fn decoder(types: &[DataType], options: &[(&str, &str)]) -> Decoder {
    let column = |(name, data_type): (char, &DataType)| SourceColumn {
        name: name.into(),
        data_type: data_type.clone(),
        not_null: false,
        metadata: None,
    };
    let columns = ('a'..).zip(types).map(column).collect();
    let options = options.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    Decoder::new(&SourceSpec {
        name: "s".into(),
        options,
        columns,
        key: Vec::new(),
        is_inferred: false,
        shown_path: None,
        secrets: Default::default(),
    })
    .unwrap()
}

static DECODERS: LazyLock<[Decoder; 5]> = LazyLock::new(|| {
    use DataType::*;
    let list = List(Arc::new(Field::new_list_field(Int32, true)));
    let fields = Struct(vec![Field::new("a", Utf8View, true)].into());
    let types =
        [Utf8View, Int64, Timestamp(TimeUnit::Microsecond, None), Decimal128(9, 2), Float64, Date32, list, fields];
    [
        decoder(&types, &[("format", "json")]),
        decoder(&types[..2], &[("format", "csv")]),
        decoder(&types[..6], &[("format", "csv"), ("header", "false")]),
        decoder(&types[..1], &[("format", "text")]),
        decoder(&types[..3], &[("format", "regex"), ("pattern", r"(?<a>\S*) (?<b>\S*) (?<c>.*)")]),
    ]
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for decoder in &*DECODERS {
        let _ = decoder.decode("input", bytes.into(), &mut Validator);
    }
});

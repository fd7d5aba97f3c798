use tine_connectors::{Source, SpecError};

use crate::harness::*;

/// The columns, the rows that they give, and the remarks.
fn infer(name: &str, options: Pairs, content: impl AsRef<[u8]>) -> Result<(String, Vec<String>, String), SpecError> {
    let folder = Folder::new();
    folder.write(name, content);
    let path = folder.path(name);
    let all = [&[("connector", "file"), ("path", path.to_str().unwrap())], options].concat();
    let found = Source::infer(spec(&[], &all), None)?;
    let columns: Vec<_> = found.columns.iter().map(|column| (column.name.as_str(), column.data_type.clone())).collect();
    let shown: Vec<_> = columns.iter().map(|(name, of)| format!("{name} {of}")).collect();
    Ok((shown.join(", "), folder.source(name, &columns, options).rows(), found.remarks.join("\n")))
}

#[test]
fn files_as_people_save_them_have_the_same_columns_and_rows() {
    let clean = "user_id,price,day\n1,2.5,2024-03-01\n2,1250,\n";
    let expected = infer("a.csv", &[], clean).unwrap();
    assert_eq!(expected.0, "user_id Int64, price Float64, day Date32");
    assert_eq!(expected.1, ["1|2.5|2024-03-01", "2|1250.0|NULL"]);
    let files: [Vec<u8>; 7] = [
        "\u{feff}User ID;Price;DAY\r\n1;2,5;2024/03/01\r\n;;\r\n2;1 250;\r\n".into(),
        "Sales,,\n,,\nuser-id,price,day\n1,2.5,1 March 2024\n\n2,1250,".into(),
        format!("Sales, by day, all shops\n\n{clean}").into(),
        format!("Sales, March\n{}", clean.replace(',', "\t")).into(),
        "user_id, price, day,\n1, 2.5, 2024-03-01,\n2, 1250, ,\n".into(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip(clean),
    ];
    for file in files {
        assert_eq!(infer("a.csv", &[], &file).unwrap(), expected, "{}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn what_a_type_could_spoil_stays_text() {
    let cases = [
        (["007", "12"], ""),
        (["4111111111111111", "1"], ""),
        (["+4912345", "1"], ""),
        (["yes", "no"], ""),
        (["192.0.2.1", "192.0.2.2"], ""),
        (["01/02/2024", "03/04/2024"], "date_format"),
        (["01.02.2024 10:00", "03.04.2024 11:00"], "timestamp_format"),
        (["\"1,234\"", "5"], "decimal_separator"),
        (["\"1,2\"", "5"], "decimal_separator"),
        (["NA", "5"], "null_literal"),
    ];
    for ([a, b], remark) in cases {
        let (columns, _, remarks) = infer("a.csv", &[], format!("id,v\n1,{a}\n2,{b}\n")).unwrap();
        assert_eq!((columns.as_str(), remarks.is_empty()), ("id Int64, v Utf8View", remark.is_empty()), "{a}");
        assert_says(remarks, remark);
    }
    assert_says(infer("a.csv", &[], "a;b\n1.200;2,5\n").unwrap().2, "column a: \"1.200\" may have");
    let options = [("date_format", "%d/%m/%Y"), ("decimal_separator", ","), ("thousands_separator", ".")];
    assert_eq!(infer("a.csv", &options, "d;n\n01/02/2024;1.234\n").unwrap().1, ["2024-02-01|1234"]);
}

#[test]
fn a_doubtful_header_is_an_error_that_names_the_option() {
    assert_says(infer("a.csv", &[], "1,2\n3,4\n").unwrap_err(), "set header");
    assert_eq!(infer("a.csv", &[("header", "false")], "1,a\n3,b\n").unwrap().0, "column1 Int64, column2 Utf8View");
    assert_eq!(infer("a.csv", &[("header", "true")], "land,2024\na,4\n").unwrap().0, "land Utf8View, 2024 Int64");
    assert_says(infer("a.csv", &[], "a b,A_B\n1,2\n").unwrap_err(), "twice");
    assert_says(infer("a.csv", &[], "").unwrap_err(), "no csv record");
}

#[test]
fn json_text_and_regex_are_inferred() {
    let json = r#"{"Id":1,"zip":"123","at":"2024-03-01T08:15+09:00","tags":[1,2.5],"user":{"Name":"a"},"any":1}
                  {"Id":2,"any":"x","ok":true}"#;
    let (_, rows, remarks) = infer("a.jsonl", &[], json).unwrap();
    assert_eq!(rows, ["1|123|2024-02-29T23:15:00|[1.0, 2.5]|{name: a}|1|NULL", "2|NULL|NULL|NULL|NULL|x|true"]);
    assert_says(remarks, "column any");
    assert_eq!(infer("a.txt", &[], "").unwrap().0, "line Utf8View");
    let pattern = [("pattern", r"(?<Level>\w+) (a|b) (?<n>\d+)")];
    assert_eq!(infer("a.log", &pattern, "warn a 5\n").unwrap().0, "level Utf8View, n Int64");
}

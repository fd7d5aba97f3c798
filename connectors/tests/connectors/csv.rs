use crate::harness::*;

fn read(options: Pairs, input: &str) -> Result<Seen, tine_runtime::Failure> {
    decode(&[("user_id", BIGINT), ("note", TEXT)], &[&[("format", "csv")], options].concat(), input)
}

#[test]
fn files_as_people_save_them_read_alike() {
    let files = [
        "user_id,note\n1,a b\n2,\n",
        "\u{feff}Note,extra,User ID\r\na b,x,1\r\n,y,2",
        "user_id;note\n1;a b\n2;\n",
        "user_id\tnote\n1\ta b\n2\t\n",
        "sep=:\nuser_id:note\n1:a b\n2:\n",
        "Monthly \"report\n,\n\nuser_id,note\n1,a b\n,\n\n2,\n",
        "user_id, note\n1, \"a b\"\n2, \n",
        "\"user_id\",\"note\",\n\"1\",\"a b\",\n\"2\",,\n",
    ];
    for file in files {
        assert_eq!(read(&[], file).unwrap().clean(), ["1|a b", "2|NULL"], "{file:?}");
    }
    assert_eq!(
        read(&[("header", "false"), ("skip_rows", "1"), ("delimiter", "|")], "x|y\n1|a\n").unwrap().clean(),
        ["1|a"]
    );
}

#[test]
fn quotes_follow_rfc_4180_and_lines_are_still_counted() {
    let seen = read(&[], "user_id,note\n1,\"a,\n\"\"b\"\"\"\n2,\"\"\n3,5\" disk\n4\nx,y\n").unwrap();
    assert_eq!(seen.rows, ["1|a,\n\"b\"", "2|NULL", "3|5\" disk"]);
    assert_eq!(seen.rejected_lines(), [6, 7]);
    assert_says(&seen.rejects[0].reason, "expected 2 fields");
    let rows = read(&[("null_literal", "NA")], "user_id,note\n1,\"\"\n2,NA\n").unwrap().clean();
    assert_eq!(rows, ["1|", "2|NULL"]);
}

#[test]
fn a_stray_quote_costs_one_line() {
    let input = "user_id,note\n1,\"open\n2,b\n3,\"c\"\n4,\"open\n5,e\n";
    let seen = read(&[], input).unwrap();
    assert_eq!(seen.rows, ["2|b", "3|c", "5|e"]);
    assert_eq!(seen.rejected_lines(), [2, 5]);
    assert_eq!(read(&[("quote", "")], input).unwrap().clean()[0], "1|\"open");
}

#[test]
fn a_header_that_does_not_fit_is_explained() {
    assert_says(read(&[], "usr_id,note\n1,a\n").unwrap_err(), "no column user_id; did you mean \"usr_id\"?");
    assert_says(read(&[], "1,a\n2,b\n").unwrap_err(), "header = false");
    assert_says(read(&[], "user_id,note,note\n").unwrap_err(), "more than once");
    assert_eq!(read(&[], "").unwrap().clean(), NOTHING);
}

#[test]
fn a_large_file_is_cut_only_between_records_and_resumes_with_its_header() {
    let note = |id: usize| format!("{}\n{id},\n", "x".repeat(id % 300));
    let folder = Folder::new();
    let records: String = (0..12_000).map(|id| format!("\"{}\";{id}\n", note(id))).collect();
    folder.write("a.csv", format!("note;user_id\n{records}"));
    let mut run = folder.source("a.csv", &[("user_id", BIGINT), ("note", TEXT), ("@line_number", BIGINT)], &[]);
    let mut rows = run.txid_of(run.open().as_mut(), 2).unwrap().clean();
    assert!(rows.len() < 12_000);
    rows.extend(run.rows());
    assert!(rows.into_iter().eq((0..12_000).map(|id| format!("{id}|{}|{}", note(id), 2 + 3 * id))));
}

#[test]
fn a_number_is_read_only_if_its_separators_can_mean_one_thing() {
    let read = |options: Pairs, values: &[&str]| {
        let input = format!("x;y\n{};\n", values.join(";\n"));
        decode(&[("x", arrow::datatypes::DataType::Float64)], &[&[("format", "csv")], options].concat(), input).unwrap()
    };
    let clear = ["1234.5", "1234,5", "1234,500", "1\u{a0}234,5", "1'234.5", "1,234.5", "1,2345E3"];
    assert_eq!(read(&[], &clear).clean(), ["1234.5"; 7]);
    assert_eq!(read(&[], &["0,125", "0.125", "−2,5", "1,234,567"]).clean(), ["0.125", "0.125", "-2.5", "1234567.0"]);
    let doubtful = read(&[], &["1,234", "1.234", "1.234,5", "1,23,4"]);
    assert_eq!(doubtful.rejected_lines(), [2, 3, 4, 5]);
    doubtful.rejects.iter().for_each(|reject| assert_says(&reject.reason, "decimal_separator"));
    assert_eq!(read(&[("decimal_separator", ".")], &["1.234", "1,5"]).rows, ["1.234"]);
}

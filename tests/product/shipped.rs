//! `tine examples`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::harness::{Process, Sandbox, files_below, repository};

#[test]
fn every_script_and_its_data_are_written() {
    let sandbox = Sandbox::new();
    sandbox.tine(&["examples", "."]).succeeds();
    let (mut written, mut shipped) = (sandbox.files("examples"), files_below(&repository(), "examples"));
    shipped.retain(|(name, _)| !name.starts_with("examples/rust/"));
    written.sort();
    shipped.sort();
    let names = |files: &[(String, Vec<u8>)]| files.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>();
    assert_eq!(names(&written), names(&shipped), "cli/src/examples.rs lists the files");
    assert!(written == shipped);
    let is_executable = |name| fs::metadata(sandbox.path(name)).unwrap().permissions().mode() & 0o100 != 0;
    assert_eq!(["examples/cluster.sh", "examples/wordcount.sql"].map(is_executable), [true, false]);
}

#[test]
fn the_commands_that_it_suggests_work() {
    let sandbox = Sandbox::new();
    let ended = sandbox.tine(&["examples", "new/it's here"]);
    let advice: Vec<_> = ended.succeeds().lines().filter(|line| line.starts_with("  ")).collect();
    let mut shell = Command::new("bash");
    shell.args(["-ec", &format!("tine() {{ \"$0\" \"$@\" --format csv; }}\n{}", advice.join("\n"))]);
    shell.arg(sandbox.command(&[]).get_program()).current_dir(sandbox.path(""));
    assert!(Process::start(shell).finish().succeeds().ends_with("total\n5\n"));
}

#[test]
fn an_edited_file_is_kept_and_a_missing_one_restored() {
    let sandbox = Sandbox::new();
    sandbox.tine(&["examples", "."]).succeeds();
    sandbox.write("examples/wordcount.sql", "SELECT 1;");
    sandbox.remove("examples/data");
    let again = sandbox.tine(&["examples", "."]);
    again.succeeds();
    assert_eq!(again.stderr, "warning: kept ./examples/wordcount.sql, which differs from the shipped file\n");
    assert_eq!(fs::read(sandbox.path("examples/wordcount.sql")).unwrap(), b"SELECT 1;");
    assert_eq!(sandbox.tine(&["run", "examples/wordcount.tine", "--format", "csv"]).rows(), ["5"]);
}

#[test]
fn a_folder_that_cannot_be_made_is_named() {
    Sandbox::with(&[("notes", "")]).tine(&["examples", "notes"]).fails(&["cannot write notes/examples/"]);
}

//! The commands that the README and `docs/` show.

mod page;
mod reader;

use page::Page;
use reader::Reader;

#[test]
fn commands_print_what_the_pages_show() {
    let mut pages = Page::all();
    pages.retain(|page| page.blocks.iter().any(|block| block.needs.is_empty()));
    assert!(pages.iter().any(|page| page.name == "README.md"));
    pages.iter().for_each(|page| Reader::follow(page, &[]));
}

fn follow(block: &str) {
    Reader::follow(&Page::parse("page".into(), &format!("```console\n{block}\n```")), &[]);
}

#[test]
#[should_panic(expected = "printed:\nn\n2")]
fn a_wrong_output_is_caught() {
    follow("$ tine query 'SELECT 1 + 1 AS n' --format csv\nn\n3");
}

#[test]
#[should_panic(expected = "cannot read missing.sql")]
fn a_failing_command_is_caught() {
    follow("$ tine run missing.sql | cat");
}

//! The manual's commands that need a client program.

#[path = "../product/manual/page.rs"]
mod page;
#[path = "../product/manual/reader.rs"]
mod reader;

use page::Page;
use reader::Reader;

#[test]
#[ignore = "needs psql and jq; run tests/services/run"]
fn commands_print_what_the_pages_show() {
    for tool in ["psql", "jq"] {
        let mut pages = Page::all();
        pages.retain(|page| page.blocks.iter().any(|block| block.needs == [tool]));
        assert!(!pages.is_empty(), "no block needs {tool}");
        pages.iter().for_each(|page| Reader::follow(page, &[tool]));
    }
}

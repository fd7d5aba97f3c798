//! The `console` blocks of the README and `docs/`.
//!
//! A command follows `$ `, and goes on after a line that ends in `\` or `|`. Other lines are its output. A block that
//! starts with `# Needs psql and jq.` is run only by a test that has those.

use std::fs;

use crate::harness::{files_below, repository};

pub struct Page {
    pub name: String,
    pub blocks: Vec<Block>,
}

#[derive(Default)]
pub struct Block {
    pub needs: Vec<String>,
    pub steps: Vec<Step>,
}

pub struct Step {
    pub command: String,
    pub output: Vec<String>,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let readme = ("README.md".to_string(), fs::read(repository().join("README.md")).unwrap());
        let files = files_below(&repository(), "docs").into_iter().chain([readme]);
        let pages = files.filter(|(name, _)| name.ends_with(".md"));
        pages.map(|(name, text)| Self::parse(name, str::from_utf8(&text).unwrap())).collect()
    }

    pub fn parse(name: String, text: &str) -> Self {
        let (mut lines, mut blocks) = (text.lines().map(str::trim_start), Vec::new());
        while let Some(line) = lines.next() {
            let Some(language) = line.strip_prefix("```") else { continue };
            assert!(!["sh", "bash", "shell"].contains(&language), "{name}: commands belong in a console block");
            let body: Vec<_> = lines.by_ref().take_while(|line| *line != "```").collect();
            blocks.extend((language == "console").then(|| Block::parse(&name, &body)));
        }
        Self { name, blocks }
    }
}

impl Block {
    fn parse(page: &str, lines: &[&str]) -> Self {
        let mut block = Self::default();
        for line in lines {
            match (line.strip_prefix("$ "), block.steps.last_mut()) {
                (Some(command), _) => block.steps.push(Step { command: command.into(), output: Vec::new() }),
                (None, Some(step)) if step.command.ends_with(['\\', '|']) => step.command += &format!("\n{line}"),
                (None, Some(step)) => step.output.push(line.to_string()),
                (None, None) => {
                    let needs =
                        line.strip_prefix("# Needs ").unwrap_or_else(|| panic!("{page}: not a command: {line}"));
                    block.needs.extend(needs.trim_end_matches('.').split(" and ").map(String::from));
                }
            }
        }
        block
    }
}

impl Step {
    /// The command, less its `&`, if it has one.
    pub fn in_background(&self) -> Option<&str> {
        self.command.split(" # ").next()?.trim_end().strip_suffix(" &")
    }

    /// If no output is shown, any will do. Indentation does not count, and one `…` in a line stands for any text.
    pub fn shows(&self, printed: &str) -> bool {
        let fits = |(shown, line): (&String, &str)| match shown.split_once('…') {
            Some((start, end)) => line.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => shown == line,
        };
        let lines: Vec<_> = printed.trim_end().lines().map(str::trim).collect();
        self.output.is_empty() || self.output.len() == lines.len() && self.output.iter().zip(lines).all(fits)
    }
}

//! Both spellings of word count and TF-IDF, against plain computations.

use std::collections::BTreeMap;

use crate::harness::{Sandbox, Server, example, until};

const WORDS: [&str; 12] =
    ["the", "The", "tide", "café", "naïve", "새", "바다", "고양이가", "한국어", "harbour", "x1", "moon"];

/// Text as Windows saves it, without a last line end, and its words.
fn generate(random: &mut fastrand::Rng, count: usize, gaps: &[&str]) -> (String, Vec<String>) {
    let word = |random: &mut fastrand::Rng| match random.usize(..WORDS.len() + 4) {
        common if common < WORDS.len() => WORDS[common].to_string(),
        _ => format!("w{}", random.usize(..count)),
    };
    let words: Vec<String> = (0..count).map(|_| word(random)).collect();
    let text: String = words.iter().flat_map(|word| [word, gaps[random.usize(..gaps.len())]]).collect();
    (format!("\u{feff}{}", text.trim_end()), words)
}

fn tally(words: impl IntoIterator<Item = String>) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    words.into_iter().for_each(|word| *counts.entry(word).or_default() += 1);
    counts
}

#[test]
fn word_counts_equal_a_plain_count() {
    // Long enough for the workers to share it.
    let (text, words) =
        generate(&mut fastrand::Rng::with_seed(1), 200_000, &[" ", " ", "  ", "\t", "\u{3000}", "\r\n", " \r\n\r\n"]);
    let counts = tally(words);
    let expected: Vec<String> = counts.iter().map(|(word, n)| format!("{word},{n}")).collect();
    for script in ["wordcount.sql", "wordcount.tine"] {
        let sandbox = Sandbox::with(&[("book.txt", &text)]);
        sandbox.tine(&["run", &example(script), "-p", "input=book.txt", "--state", "state"]).succeeds();
        assert!(sandbox.query("SELECT word, n FROM counts ORDER BY word") == expected, "{script}");
        assert_eq!(sandbox.json(&["call", "words", "새 the 없음"])[0]["total"], counts["새"] + counts["the"]);
    }
}

#[test]
fn tfidf_scores_equal_the_formula() {
    let (mut random, sandbox) = (fastrand::Rng::with_seed(2), Sandbox::new());
    let mut document = |number: usize| {
        let (text, words) = generate(&mut random, 8 + number, &[" ", ", ", ".\r\n", "! ", " (", ") "]);
        sandbox.write(&format!("docs/{number:02}.txt"), text);
        (format!("{number:02}.txt"), tally(words.iter().map(|word| word.to_lowercase())))
    };
    let documents: BTreeMap<_, _> = (0..25).map(&mut document).collect();
    let score = |doc: &str, term: &str| {
        let df = documents.values().filter(|terms| terms.contains_key(term)).count();
        Some(*documents[doc].get(term)? as f64 * (documents.len() as f64 / (1 + df) as f64).ln())
    };
    let is_near = |given: &serde_json::Value, expected: f64| (given.as_f64().unwrap() - expected).abs() < 1e-9;
    let total = |doc: &str| ["바다", "café", "tide"].iter().filter_map(|term| score(doc, term)).reduce(|a, b| a + b);
    let mut best: Vec<f64> = documents.keys().filter_map(|doc| total(doc)).collect();
    best.sort_by(|a, b| b.total_cmp(a));

    for script in ["tfidf.sql", "tfidf.tine"] {
        let server = Server::start(&sandbox, &[&example(script), "-p", "input=docs"]);
        let call = |function: &str, args: &str| -> Vec<Vec<serde_json::Value>> {
            serde_json::from_str(&server.send(&format!("POST /drpc/{function}"), &[], args).1).unwrap()
        };
        let last = format!("24.txt {}", documents["24.txt"].keys().next().unwrap());
        until("the last document is read", || !call("tfidf", &last).is_empty());
        for (doc, term) in documents.iter().flat_map(|(doc, terms)| terms.keys().map(move |term| (doc, term))) {
            let rows = call("tfidf", &format!("{doc} {term}"));
            assert!(rows.len() == 1 && rows[0][..2] == [doc.as_str(), term.as_str()], "{script}: {rows:?}");
            assert!(is_near(&rows[0][2], score(doc, term).unwrap()), "{script}: {rows:?}");
        }
        assert!(call("tfidf", "00.txt absent").is_empty() && call("search", "absent").is_empty());
        let found = call("search", "바다, Café TIDE absent");
        assert_eq!(found.len(), 10);
        for (row, best) in found.iter().zip(&best) {
            let own = total(row[0].as_str().unwrap()).unwrap();
            assert!(is_near(&row[1], *best) && is_near(&row[1], own), "{script}: {found:?}");
        }
        drop(server);
        sandbox.remove("state");
    }
}

#[test]
fn storms_tutorial_gives_its_documented_results() {
    let sentences = "the cow jumped over the moon\nthe man went to the store and bought some candy\n\
                     four score and seven years ago\nhow many apples can you eat\n";
    for script in ["wordcount.sql", "wordcount.tine"] {
        let sandbox = Sandbox::with(&[("in.txt", sentences)]);
        sandbox.tine(&["run", &example(script), "-p", "input=in.txt", "--state", "state"]).succeeds();
        let server = Server::start(&sandbox, &[]);
        assert_eq!(server.get("/drpc/words/cat%20dog%20the%20man"), "[[5]]");
        assert_eq!(server.get("/drpc/words/the%20the"), "[[8]]");
        assert_eq!(server.get("/drpc/words/cat%20dog"), "[[0]]");
        assert_eq!(server.get("/drpc/words"), "[[0]]");
    }
}

//! Tine inside a program: a Rust function, Arrow batches in, and calls and changes out.
//!
//! `cargo run --example embedded [folder]`. With a folder, the counts go on from the last run.

use std::sync::Arc;

use futures::StreamExt;
use tine_engine::arrow::array::{ArrayRef, RecordBatch, StringArray};
use tine_engine::arrow::datatypes::DataType;
use tine_engine::{Arguments, Emitter, Engine, Failure, Options, Tuple};

const SCRIPT: &str = "
    CREATE SOURCE IF NOT EXISTS posts (body TEXT) WITH (connector = 'http');
    CREATE MATERIALIZED VIEW IF NOT EXISTS tags AS
      SELECT tag, count(*) AS n FROM posts, hashtags(posts.body) GROUP BY tag;
    CREATE DRPC IF NOT EXISTS mentions AS SELECT n FROM tags WHERE tag = lower($args);";

fn hashtags(post: &Tuple, out: &mut Emitter) -> Result<(), Failure> {
    let words = post.text("body").unwrap_or_default().split_whitespace();
    words.filter_map(|word| word.strip_prefix('#')).for_each(|tag| out.emit([tag.to_lowercase()]));
    Ok(())
}

fn posts(bodies: &[&str]) -> Result<RecordBatch, Failure> {
    Ok(RecordBatch::try_from_iter([("body", Arc::new(StringArray::from(bodies.to_vec())) as ArrayRef)])?)
}

/// Each `.await` here has a blocking twin, without `_async`.
async fn run(engine: Engine) -> Result<Vec<String>, Failure> {
    engine.register_function("hashtags", &[("tag", DataType::Utf8)], hashtags);
    let topology = engine.topology("tags")?;
    topology.execute_async(SCRIPT).await?;

    topology.push_async("posts", &posts(&["#Rain again", "no #ferry in this #rain"])?).await?;
    let mentions = topology.call_async("mentions", Arguments::Text("RAIN")).await?;
    let mut lines = vec![format!("rain: {}", mentions.to_json_arrays())];

    let mut updates = topology.subscription_async("tags", None).await?;
    topology.push_async("posts", &posts(&["the #ferry is back"])?).await?;
    engine.close_async().await?;
    while let Some(update) = updates.next().await.transpose()? {
        // The first update has the view as it was. A row is txid, diff, tag and n.
        let changes = update.rows.tuples().filter(|_| !update.is_snapshot);
        lines.extend(changes.map(|row| format!("{} ({}, {})", row[1], row[2], row[3])));
    }
    Ok(lines)
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let engine = match std::env::args().nth(1) {
        Some(folder) => Engine::open_async(folder, Options::default()).await?,
        None => Engine::scratch(Options::default()),
    };
    println!("{}", run(engine).await?.join("\n"));
    Ok(())
}

#[tokio::test]
async fn counts_go_on_from_the_last_run() -> Result<(), Failure> {
    let folder = tempfile::tempdir()?;
    let open = || Engine::open_async(folder.path(), Options::default());
    assert_eq!(run(open().await?).await?, ["rain: [[2]]", "-1 (ferry, 1)", "1 (ferry, 2)"]);
    assert_eq!(run(open().await?).await?, ["rain: [[4]]", "-1 (ferry, 3)", "1 (ferry, 4)"]);
    Ok(())
}

//! The results that Storm documents for its examples.

use tine_engine::trident::*;

use crate::{TEXT, call, run, sentences};

#[test]
fn the_tutorial_sums_the_counts_of_the_words_asked_for() {
    let lines = [
        "the cow jumped over the moon",
        "the man went to the store and bought some candy",
        "four score and seven years ago",
        "how many apples can you eat",
    ];
    let topology = TridentTopology::new();
    let counts = topology
        .new_stream("spout1", sentences(3, &lines))
        .each(["sentence"], Split, ["word"])
        .group_by(["word"])
        .persistent_aggregate("counts", [], Count, ["count"]);
    topology
        .new_drpc_stream("words")
        .each(["args"], Split, ["word"])
        .group_by(["word"])
        .state_query(&counts, ["word"], MapGet, ["count"])
        .filter(["count"], FilterNull)
        .aggregate(["count"], Sum, ["sum"]);
    topology.new_drpc_stream("numwords").each(["args"], Split, ["word"]).aggregate([], Count, ["count"]);
    let running = run(topology);
    assert_eq!(call(&running, "words", "cat dog the man"), "[[5]]");
    assert_eq!(call(&running, "words", "cat"), "[[0]]");
    assert_eq!(call(&running, "numwords", ""), "[[0]]");
    assert_eq!(call(&running, "numwords", "1 2 3 4 5 6 7 8"), "[[8]]");
}

#[test]
fn reach_counts_the_distinct_followers_of_those_who_tweeted() {
    let tweeters = [
        ("foo.com/blog/1", "sally bob tim george nathan"),
        ("engineering.twitter.com/blog/5", "adam david sally nathan"),
        ("tech.backtype.com/blog/123", "tim mike john"),
    ];
    let followers = [
        ("sally", "bob tim alice adam jim chris jai"),
        ("bob", "sally nathan jim mary david vivian"),
        ("tim", "alex"),
        ("adam", "david carissa"),
        ("mike", "john bob"),
        ("nathan", "sally bob adam harry chris vivian emily jordan"),
        ("john", "alice nathan jim mike bob"),
    ];
    let topology = TridentTopology::new();
    let lists = |name, rows: &[(&str, &str)]| {
        topology.new_static_state(name, FixedBatchSpout::new([("key", TEXT), ("list", TEXT)], 100, rows), ["key"])
    };
    topology
        .new_drpc_stream("reach")
        .state_query(&lists("tweeters", &tweeters), ["args"], MapGet, ["tweeters"])
        .each(["tweeters"], Split, ["tweeter"])
        .shuffle()
        .state_query(&lists("followers", &followers), ["tweeter"], MapGet, ["followers"])
        .each(["followers"], Split, ["follower"])
        .group_by(["follower"])
        .aggregate([], Sql("min(1)"), ["one"])
        .aggregate(["one"], Sum, ["reach"]);
    let running = run(topology);
    let reach = tweeters.map(|(url, _)| call(&running, "reach", url));
    assert_eq!(reach, ["[[16]]", "[[14]]", "[[7]]"]);
    assert_eq!(call(&running, "reach", "aaa"), "[[0]]");
}

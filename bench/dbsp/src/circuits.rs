//! The queries. Each parses only the fields that it needs, and indexes its rows as it reads them.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::path::Path;

use chrono::DateTime;
use dbsp::algebra::UnimplementedSemigroup;
use dbsp::operator::{CmpFunc, Fold, Max, TransactionGenerator};
use dbsp::utils::{Tup2, Tup3, Tup6, Tup7};
use dbsp::{Circuit, DBData, OrdIndexedZSet, OrdZSet, RootCircuit, Stream, ZWeight};

use crate::input::{Fields, Lines};
use crate::{Answer, keep};

const DAY_MS: i64 = 86_400_000;

/// A commit takes several of dbsp's steps, and what a source gave during those would wait for the next transaction.
fn each_transaction<B: Clone + Default + 'static>(
    circuit: &RootCircuit,
    mut read: impl FnMut() -> B + 'static,
) -> Stream<RootCircuit, B> {
    circuit.add_source(TransactionGenerator::new(move |commits| if commits { read() } else { B::default() }))
}

fn indexed<K: DBData, V: DBData>(
    circuit: &RootCircuit,
    path: &Path,
    steps: u64,
    parse: fn(Fields) -> (K, V),
) -> Stream<RootCircuit, OrdIndexedZSet<K, V>> {
    let mut lines = Lines::open(path, steps);
    each_transaction(circuit, move || {
        let mut rows = Vec::new();
        lines.step(|line| {
            let (key, value) = parse(Fields::new(line));
            rows.push(Tup2(Tup2(key, value), 1));
        });
        OrdIndexedZSet::from_tuples((), rows)
    })
}

fn time(ms: i64, format: &str) -> String {
    DateTime::from_timestamp_millis(ms).unwrap().format(format).to_string()
}

pub fn word_count(circuit: &RootCircuit, file: &Path, steps: u64, answer: Answer) {
    let mut lines = Lines::open(file, steps);
    let words = each_transaction(circuit, move || {
        // Equal words become one weight by hashing, which is far cheaper than the sort by which a batch would merge them.
        let mut weights = HashMap::<String, ZWeight, foldhash::fast::RandomState>::default();
        lines.step(|line| {
            for word in str::from_utf8(line).unwrap().split_ascii_whitespace() {
                match weights.get_mut(word) {
                    Some(weight) => *weight += 1,
                    None => _ = weights.insert(word.into(), 1),
                }
            }
        });
        OrdZSet::from_keys((), weights.into_iter().map(|(word, weight)| Tup2(word, weight)).collect())
    });
    keep(&words.weighted_count(), answer, |word, count| format!("{word},{count}"));
}

pub fn q4(circuit: &RootCircuit, folder: &Path, steps: u64, answer: Answer) {
    let auctions = indexed(circuit, &folder.join("auction"), steps, |mut it| {
        (it.int("id"), Tup3(it.time("date_time"), it.time("expires"), it.int("category")))
    });
    let bids = indexed(circuit, &folder.join("bid"), steps, |mut it| {
        (it.int("auction"), Tup2(it.int("price"), it.time("date_time")))
    });
    let valid = auctions.join_index(&bids, |&id, &Tup3(opens, expires, category), &Tup2(price, time)| {
        (opens..=expires).contains(&time).then_some((Tup2(id, category), price))
    });
    let winners = valid.aggregate(Max).map_index(|(Tup2(_, category), price)| (*category, *price));
    let sums = winners.aggregate_linear(|&price| Tup2(price, 1i64));
    keep(&sums, answer, |category, &Tup2(sum, count)| format!("{category},{}", sum as f64 / count as f64));
}

pub fn q17(circuit: &RootCircuit, folder: &Path, steps: u64, answer: Answer) {
    type Totals = Tup7<i64, i64, i64, i64, i64, i64, i64>;
    let bids = indexed(circuit, &folder.join("bid"), steps, |mut it| {
        let (auction, price) = (it.int("auction"), it.int("price"));
        (Tup2(auction, it.time("date_time") / DAY_MS), price)
    });
    // One fold over an auction's few bids is faster than several aggregates and their joins.
    let add = |Tup7(all, low, middle, high, least, most, sum): &mut Totals, &price: &i64, weight: ZWeight| {
        *[low, middle, high][usize::from(price >= 10_000) + usize::from(price >= 1_000_000)] += weight;
        (*all, *least, *most, *sum) = (*all + weight, price.min(*least), price.max(*most), *sum + price * weight);
    };
    let fold = <Fold<_, _, UnimplementedSemigroup<_>, _, _>>::new(Tup7(0, 0, 0, 0, i64::MAX, i64::MIN, 0), add);
    keep(&bids.aggregate(fold), answer, |Tup2(auction, day), &Tup7(all, low, middle, high, least, most, sum)| {
        let (day, average) = (time(day * DAY_MS, "%F"), sum as f64 / all as f64);
        format!("{auction},{day},{all},{low},{middle},{high},{least},{most},{average},{sum}")
    });
}

/// Bidder, price, channel, URL, time and extra.
type Bid = Tup6<i64, i64, String, String, i64, String>;

struct HighestFirst;

impl CmpFunc<Bid> for HighestFirst {
    fn cmp(a: &Bid, b: &Bid) -> Ordering {
        b.1.cmp(&a.1).then_with(|| a.5.cmp(&b.5)).then_with(|| a.cmp(b))
    }
}

pub fn q19(circuit: &RootCircuit, folder: &Path, steps: u64, answer: Answer) {
    let bids = indexed(circuit, &folder.join("bid"), steps, |mut it| {
        let auction = it.int("auction");
        (
            auction,
            Tup6(
                it.int("bidder"),
                it.int("price"),
                it.text("channel"),
                it.text("url"),
                it.time("date_time"),
                it.text("extra"),
            ),
        )
    });
    let top = bids.topk_row_number_custom_order::<HighestFirst, _, _>(10, |place, bid| Tup2(bid.clone(), place));
    keep(&top, answer, |auction, Tup2(Tup6(bidder, price, channel, url, ms, extra), place)| {
        format!("{auction},{bidder},{price},{channel},{url},{},{extra},{place}", time(*ms, "%F %T%.3f"))
    });
}

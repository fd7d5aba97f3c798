//! The tuple API, as a user sees it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use tine_runtime::tuple::*;

const PATIENCE: Duration = Duration::from_secs(60);

/// Emits the numbers below a limit, replays those that fail, and reports each verdict.
struct Numbers(std::ops::Range<i64>, Sender<(i64, bool)>);

impl Spout for Numbers {
    fn declare_output_fields(&self, declarer: &mut Declarer) {
        declarer.declare(["n", "key"]);
    }

    fn next_tuple(&mut self, collector: &mut SpoutCollector) -> Result<(), Failure> {
        self.0.next().map_or(Ok(()), |n| collector.emit_tracked(n, values![n, n % 5]))
    }

    fn ack(&mut self, id: MessageId, _: &mut SpoutCollector) -> Result<(), Failure> {
        Ok(self.1.send((id.to()?, true))?)
    }

    fn fail(&mut self, id: MessageId, collector: &mut SpoutCollector) -> Result<(), Failure> {
        let n = id.to()?;
        self.1.send((n, false))?;
        collector.emit_tracked(n, values![n, n % 5])
    }
}

#[derive(Clone)]
struct Step<F>(F, usize);

impl<F: FnMut(usize, Tuple, &mut Collector) -> Result<(), Failure>> Bolt for Step<F> {
    fn declare_output_fields(&self, declarer: &mut Declarer) {
        declarer.declare(["n"]);
        declarer.declare_direct_stream("aimed", ["n"]);
    }

    fn prepare(&mut self, context: &Context) -> Result<(), Failure> {
        self.1 = context.task_index();
        Ok(())
    }

    fn execute(&mut self, tuple: Tuple, collector: &mut Collector) -> Result<(), Failure> {
        self.0(self.1, tuple, collector)
    }
}

fn step<F>(execute: F) -> impl Fn() -> Step<F>
where
    F: FnMut(usize, Tuple, &mut Collector) -> Result<(), Failure> + Clone,
{
    move || Step(execute.clone(), 0)
}

fn numbers(limit: i64) -> (TopologyBuilder, Receiver<(i64, bool)>) {
    let (mut builder, (sender, verdicts)) = (TopologyBuilder::new(), unbounded());
    builder.set_spout("numbers", move || Numbers(0..limit, sender.clone()), 1);
    (builder, verdicts)
}

fn submit(builder: TopologyBuilder, config: Config) -> LocalCluster {
    let (cluster, log) = (LocalCluster::new(), Arc::new(|_: &str| {}));
    cluster.submit_topology("t", Config { log, ..config }, builder.create_topology().unwrap()).unwrap();
    cluster
}

fn receive<T>(receiver: &Receiver<T>) -> impl Iterator<Item = T> {
    std::iter::repeat_with(|| receiver.recv_timeout(PATIENCE).unwrap())
}

fn await_stats(cluster: &LocalCluster, reached: impl Fn(&Stats) -> bool) {
    let began = Instant::now();
    while !reached(&cluster.stats("t").unwrap()) {
        assert!(began.elapsed() < PATIENCE, "{:?}", cluster.stats("t"));
        std::thread::yield_now();
    }
}

#[test]
fn each_attempt_gets_one_verdict_and_every_tuple_is_processed() {
    let ((mut builder, verdicts), (sender, leaves)) = (numbers(300), unbounded());
    let fan = step(|_, tuple, out| {
        let n = tuple.int("n")?;
        (0..3).try_for_each(|leaf| out.emit(&[&tuple], values![3 * n + leaf]))?;
        out.ack(tuple);
        Ok(())
    });
    let seed = Arc::new(AtomicU64::new(7));
    let flaky = step(move |_, tuple, out| {
        match fastrand::Rng::with_seed(seed.fetch_add(1, SeqCst)).u32(..100) {
            0..3 => out.fail(tuple),
            3..6 => drop(tuple),
            6..9 => return Err("unlucky".into()),
            9 => std::panic::resume_unwind(Box::new("very unlucky")),
            _ => sender.send(tuple.int("n")?).map(|()| out.ack(tuple))?,
        }
        Ok(())
    });
    builder.set_bolt("fan", fan, 2).shuffle_grouping("numbers");
    builder.set_bolt("flaky", flaky, 3).fields_grouping("fan", ["n"]);
    let message_timeout = Duration::from_millis(200);
    let cluster = submit(builder, Config { message_timeout, max_spout_pending: Some(50), ..Config::default() });
    let acked: BTreeSet<_> = receive(&verdicts).filter(|verdict| verdict.1).take(300).map(|(n, _)| n).collect();
    assert_eq!(acked, (0..300).collect());
    assert_eq!(leaves.try_iter().collect::<BTreeSet<_>>(), (0..900).collect());
    await_stats(&cluster, |stats| stats["numbers"].acker_bytes == 0);
    let stats = cluster.kill_topology("t").unwrap();
    assert_eq!((stats["numbers"].acked, stats["numbers"].emitted), (300, 300 + stats["numbers"].failed));
    assert!(stats["flaky"].restarts > 0 && stats["flaky"].errors.contains(&"unlucky".into()));
}

#[test]
fn a_tuple_with_two_anchors_fails_both_trees() {
    let ((mut builder, verdicts), held) = (numbers(2), Arc::new(parking_lot::Mutex::new(Vec::new())));
    let pair = step(move |_, tuple, out| {
        let Some(other) = held.lock().pop() else {
            held.lock().push(tuple);
            return Ok(());
        };
        out.emit(&[&tuple, &other], values![0])?;
        [tuple, other].into_iter().for_each(|tuple| out.ack(tuple));
        Ok(())
    });
    let mut first = true;
    let picky = step(move |_, tuple, out| {
        (if std::mem::take(&mut first) { Collector::fail } else { Collector::ack })(out, tuple);
        Ok(())
    });
    builder.set_bolt("pair", pair, 1).shuffle_grouping("numbers");
    builder.set_bolt("picky", picky, 1).shuffle_grouping("pair");
    let _cluster = submit(builder, Config::default());
    assert_eq!(receive(&verdicts).take(4).collect::<Vec<_>>(), [(0, false), (1, false), (0, true), (1, true)]);
}

/// The tasks that got each of 60 numbers.
fn spread(grouping: Grouping) -> BTreeMap<i64, BTreeSet<usize>> {
    let ((mut builder, verdicts), (sender, seen)) = (numbers(60), unbounded());
    let record = step(move |task, tuple, out| Ok(sender.send((tuple.int("n")?, task)).map(|()| out.ack(tuple))?));
    if let Grouping::Direct = grouping {
        builder.set_bolt("record", record, 3).direct_grouping(("aim", "aimed"));
        let aim =
            step(|_, tuple, out| out.emit_direct(3, "aimed", &[&tuple], &tuple.values()[..1]).map(|()| out.ack(tuple)));
        builder.set_bolt("aim", aim, 1).shuffle_grouping("numbers");
    } else {
        builder.set_bolt("record", record, 3).grouping("numbers", grouping);
    }
    let _cluster = submit(builder, Config::default());
    assert!(receive(&verdicts).take(60).all(|(_, acked)| acked));
    let mut spread = BTreeMap::<_, BTreeSet<_>>::new();
    seen.try_iter().for_each(|(n, task)| assert!(spread.entry(n).or_default().insert(task)));
    assert_eq!(spread.len(), 60);
    spread
}

#[test]
fn each_grouping_picks_its_tasks() {
    for grouping in [Grouping::Shuffle, Grouping::LocalOrShuffle, Grouping::None] {
        let spread = spread(grouping);
        assert_eq!([0, 1, 2].map(|task| spread.values().filter(|tasks| tasks.contains(&task)).count()), [20; 3]);
    }
    let custom = Grouping::Custom(Arc::new(|_, tasks| tasks[1..].into()));
    for (grouping, expected) in
        [(Grouping::All, &[0, 1, 2][..]), (Grouping::Global, &[0]), (Grouping::Direct, &[1]), (custom, &[1, 2])]
    {
        assert!(spread(grouping).values().all(|tasks| tasks.iter().eq(expected)));
    }
    let tasks_per_key = |grouping| {
        let spread = spread(grouping);
        [0, 1, 2, 3, 4].map(|key| (key..60).step_by(5).flat_map(|n| &spread[&n]).collect::<BTreeSet<_>>().len())
    };
    assert_eq!(tasks_per_key(Grouping::Fields(vec!["key".into()])), [1; 5]);
    assert!(tasks_per_key(Grouping::PartialKey(vec!["key".into()])).iter().all(|&tasks| tasks <= 2));
    // With no fields, all tuples have one hot key.
    assert_eq!(tasks_per_key(Grouping::PartialKey(Vec::new())), [2; 5]);
}

#[test]
fn a_blocked_bolt_stalls_no_other_and_its_queue_is_bounded() {
    let ((mut builder, _verdicts), (release, gate), (sender, ticks)) = (numbers(2000), unbounded::<()>(), unbounded());
    let blocked = step(move |_, _, _| gate.recv().or(Ok(())));
    let clock = step(move |_, tuple, _| Ok(sender.send(tuple.is_tick())?));
    builder.set_bolt("blocked", blocked, 1).shuffle_grouping("numbers");
    builder.set_bolt("clock", clock, 1).shuffle_grouping("numbers").set_tick_period(Duration::from_millis(5));
    let cluster = submit(builder, Config { acking: false, receive_buffer_size: 64, ..Config::default() });
    await_stats(&cluster, |stats| stats["clock"].executed >= 64);
    ticks.try_iter().count();
    assert_eq!(receive(&ticks).filter(|&tick| tick).take(5).count(), 5);
    assert!(cluster.stats("t").unwrap()["numbers"].emitted < 128);
    drop(release);
    await_stats(&cluster, |stats| stats["blocked"].executed == 2000);
}

#[test]
fn trees_take_constant_memory_and_their_number_is_limited() {
    let bytes = [1, 2000].map(|children| {
        let (mut builder, _verdicts) = numbers(100);
        let fan = step(move |_, tuple, out| (0..children).try_for_each(|n| out.emit(&[&tuple], values![n])));
        builder.set_bolt("fan", fan, 1).shuffle_grouping("numbers");
        builder.set_bolt("lose", step(|_, _, _| Ok(())), 1).shuffle_grouping("fan");
        let cluster =
            submit(builder, Config { max_spout_pending: Some(10), receive_buffer_size: 64, ..Config::default() });
        await_stats(&cluster, |stats| stats["lose"].executed == 10 * children);
        let spout = cluster.stats("t").unwrap()["numbers"].clone();
        assert_eq!((spout.emitted, spout.pending), (10, 10));
        spout.acker_bytes
    });
    assert_eq!(bytes[0], bytes[1]);
}

#[test]
fn wrong_names_are_refused_when_the_topology_is_built() {
    for (source, grouping, expected) in [
        (("nmbers", "default"), Grouping::All, r#"no component "nmbers""#),
        (("numbers", "odd"), Grouping::All, r#"no stream "odd""#),
        (("numbers", "default"), Grouping::Fields(vec!["m".into()]), r#"no field "m""#),
        (("numbers", "default"), Grouping::Direct, "needs a direct stream"),
    ] {
        let (mut builder, _) = numbers(0);
        builder.set_bolt("bolt", step(|_, _, _| Ok(())), 1).grouping(source, grouping);
        let error = builder.create_topology().err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn values_carry_any_serde_type() {
    let map = HashMap::from([((1, 2), u128::MAX)]);
    assert_eq!(Value::of(map.clone()).to::<HashMap<(i32, i32), u128>>().unwrap(), map);
    let json = r#"[null,true,1,2.5,"a",{"k":18446744073709551615}]"#;
    assert_eq!(serde_json::from_str::<Value>(json).unwrap().to_string(), json);
}

#[test]
fn word_count_emits_running_totals() {
    let ((mut builder, _verdicts), (sender, totals), mut counts) = (numbers(1), unbounded(), HashMap::new());
    let split = step(|_, tuple, out| {
        "the cow jumped over the moon".split(' ').try_for_each(|word| out.emit(&[&tuple], values![word]))
    });
    let count = step(move |_, tuple, _| {
        let total = counts.entry(tuple.get(0)?.clone()).and_modify(|total| *total += 1).or_insert(1);
        Ok(sender.send(format!("{} {total}", tuple.text(0)?))?)
    });
    builder.set_bolt("split", split, 8).shuffle_grouping("numbers");
    builder.set_bolt("count", count, 12).fields_grouping("split", ["n"]);
    let _cluster = submit(builder, Config::default());
    let totals: BTreeSet<_> = receive(&totals).take(6).collect();
    assert!(totals.iter().eq(["cow 1", "jumped 1", "moon 1", "over 1", "the 1", "the 2"]));
}

#[test]
fn debug_mode_logs_each_step_of_a_tuple() {
    let ((mut builder, _verdicts), (sender, lines), cluster) = (numbers(1), unbounded(), LocalCluster::new());
    let bolt = step(|_, tuple, out| out.emit(&[], values![7]).map(|()| out.ack(tuple)));
    builder.set_bolt("bolt", bolt, 1).shuffle_grouping("numbers");
    let log = Arc::new(move |line: &str| drop(sender.send(line.to_string())));
    let config = Config { debug: true, log, ..Config::default() };
    cluster.submit_topology("t", config, builder.create_topology().unwrap()).unwrap();
    let expected = [
        "t numbers:1: emit [0,0] on default to [2]",
        "t bolt:2: execute [0,0] from numbers:1 on default",
        "t bolt:2: emit [7] on default to []",
        "t bolt:2: ack [0,0] from numbers:1 on default",
        "t numbers:1: acked 0",
    ];
    assert_eq!(receive(&lines).take(5).collect::<Vec<_>>(), expected);
}

#[test]
fn a_tree_outlives_its_timeout_while_a_bolt_resets_it() {
    let ((mut builder, verdicts), held, mut ticks) = (numbers(1), Arc::new(parking_lot::Mutex::new(None)), 0);
    let slow = step(move |_, tuple, out| {
        let mut held = held.lock();
        if !tuple.is_tick() {
            *held = Some(tuple);
        }
        ticks += held.iter().inspect(|tuple| out.reset_timeout(tuple)).count();
        held.take_if(|_| ticks > 150).into_iter().for_each(|tuple| out.ack(tuple));
        Ok(())
    });
    builder.set_bolt("slow", slow, 1).shuffle_grouping("numbers").set_tick_period(Duration::from_millis(10));
    let _cluster = submit(builder, Config { message_timeout: Duration::from_secs(1), ..Config::default() });
    assert_eq!(receive(&verdicts).next(), Some((0, true)));
}

#[test]
fn a_topology_pauses_resumes_and_drains_when_killed() {
    let (mut builder, _verdicts) = numbers(i64::MAX);
    let bolt = step(|_, tuple, out| out.emit(&[&tuple], values![0]).map(|()| out.ack(tuple)));
    builder.set_bolt("bolt", bolt, 2).shuffle_grouping("numbers");
    let cluster = submit(builder, Config::default());
    await_stats(&cluster, |stats| stats["numbers"].acked > 1000);
    cluster.deactivate("t").unwrap();
    await_stats(&cluster, |stats| stats["numbers"].pending == 0);
    let before = cluster.stats("t").unwrap()["numbers"].acked;
    cluster.activate("t").unwrap();
    await_stats(&cluster, |stats| stats["numbers"].acked > before + 1000);
    let stats = cluster.kill_topology("t").unwrap();
    assert_eq!((stats["numbers"].acked, stats["numbers"].failed), (stats["numbers"].emitted, 0));
    assert!(matches!(cluster.activate("t"), Err(TopologyError::NotAlive(_))));
}

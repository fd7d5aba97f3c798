use std::time::{Duration, Instant};

use tine_cluster::{Failing, Node, Spec};

use super::plan::{DEATHS_TO_MOVE, Planner, RETURN, REUNION, START_UP, Scene};

const MOMENT: Duration = Duration::from_millis(1);

/// A scene whose clock stands still, as a bad one may. Nodes are named by one letter.
struct Stage {
    scene: Scene,
    planner: Planner,
}

impl Stage {
    fn with(nodes: &[(char, usize)]) -> Self {
        let (specs, assignments, workers) = Default::default();
        let (current_since, now) = (Instant::now(), Instant::now() + REUNION);
        let scene = Scene { specs, assignments, nodes: [].into(), workers, current_since, now, clock_ms: 1000 };
        let mut stage = Self { scene, planner: Planner::default() };
        nodes.iter().for_each(|(name, threads)| stage.join(*name, *threads));
        stage
    }

    /// The topology `t`, with all its workers announced, on nodes of four threads.
    fn running(workers: usize, nodes: &str) -> Self {
        let mut stage = Self::with(&nodes.chars().map(|name| (name, 4)).collect::<Vec<_>>());
        stage.submit("t", workers);
        stage.after(MOMENT);
        stage.scene.workers = (0..workers).map(|index| stage.key(index)).collect();
        assert_eq!(stage.after(MOMENT), None);
        stage
    }

    fn join(&mut self, name: char, threads: usize) {
        let node = Node { address: ([127, 0, 0, 1], 1).into(), threads, fetching: Vec::new(), failing: Vec::new() };
        self.scene.nodes.insert(name.into(), node);
    }

    fn submit(&mut self, id: &str, workers: usize) {
        self.scene.specs.push(Spec { id: id.into(), workers, ..Spec::new(id) });
    }

    fn key(&self, index: usize) -> String {
        format!("t-{}-{index}", self.scene.assignments["t"].epoch)
    }

    fn silence(&mut self, index: usize) {
        self.scene.workers.remove(&self.key(index));
    }

    fn fail(&mut self, node: &str, index: usize, deaths: u32) {
        let failing = Failing { worker: self.key(index), deaths, error: "died".into() };
        self.scene.nodes.get_mut(node).unwrap().failing = vec![failing];
    }

    /// Plans, and makes the changes. Gives the nodes and threads of each, if there are any.
    fn after(&mut self, time: Duration) -> Option<String> {
        self.scene.now += time;
        let mut made = Vec::new();
        for change in self.planner.plan(&self.scene) {
            let last = self.scene.assignments.remove(&change.topology);
            made.push(
                change.assignment.as_ref().map_or("none".into(), |it| format!("{}*{}", it.nodes.concat(), it.threads)),
            );
            if let Some(next) = change.assignment {
                assert!(last.is_none_or(|last| last.epoch < next.epoch));
                self.scene.assignments.insert(change.topology, next);
            }
        }
        (!made.is_empty()).then(|| made.join(" "))
    }
}

#[test]
fn workers_are_spread_by_load_and_share_a_nodes_threads() {
    let mut stage = Stage::with(&[]);
    [("t", 1), ("u", 2), ("v", 1), ("w", 4), ("x", 15)].into_iter().for_each(|(id, workers)| stage.submit(id, workers));
    assert_eq!(stage.after(MOMENT), None);
    [('a', 4), ('b', 4), ('c', 8)].into_iter().for_each(|(name, threads)| stage.join(name, threads));
    assert_eq!(stage.after(MOMENT).unwrap(), "c*8 ab*4 c*8 cabc*4 cabcabcabcabcab*1");
    assert_eq!(stage.after(MOMENT), None);
}

#[test]
fn slots_stay_through_a_change_of_size_or_program() {
    let mut stage = Stage::running(2, "bc");
    stage.join('a', 4);
    assert_eq!(stage.after(MOMENT), None);
    stage.scene.specs[0].program.command = vec!["other".into()];
    assert_eq!(stage.after(MOMENT).unwrap(), "bc*4");
    for (workers, expected) in [(3, "bca*4"), (1, "b*4")] {
        stage.scene.specs[0].workers = workers;
        assert_eq!(stage.after(MOMENT).unwrap(), expected);
    }
}

#[test]
fn a_change_of_size_takes_in_new_nodes() {
    let mut stage = Stage::running(3, "a");
    stage.join('b', 4);
    stage.scene.specs[0].workers = 2;
    assert_eq!(stage.after(MOMENT).unwrap(), "ab*4");
}

#[test]
fn the_killed_and_the_purged_lose_their_assignments_and_epochs_never_fall() {
    let mut stage = Stage::running(1, "a");
    let epoch = stage.scene.assignments["t"].epoch;
    (stage.scene.specs[0].is_killed, stage.scene.clock_ms) = (true, 5);
    assert_eq!(stage.after(MOMENT).unwrap(), "none");
    stage.scene.specs[0].is_killed = false;
    assert_eq!(stage.after(MOMENT).unwrap(), "a*4");
    assert!(stage.scene.assignments["t"].epoch > epoch);
    stage.scene.specs.clear();
    assert_eq!(stage.after(MOMENT).unwrap(), "none");
}

#[test]
fn a_worker_without_a_supervisor_stays_for_as_long_as_it_lives() {
    let mut stage = Stage::running(2, "abc");
    stage.scene.nodes.remove("a");
    assert_eq!(stage.after(START_UP * 2), None);
    stage.silence(0);
    assert_eq!(stage.after(MOMENT).unwrap(), "cb*4");
}

#[test]
fn a_new_epoch_leaves_no_slot_without_a_supervisor() {
    let mut stage = Stage::running(2, "abc");
    stage.scene.nodes.retain(|name, _| name == "c");
    stage.silence(1);
    assert_eq!(stage.after(MOMENT).unwrap(), "cc*2");
}

#[test]
fn a_silent_worker_moves_or_else_is_replaced_where_it_is() {
    for (nodes, expected) in [("ab", "aa*2"), ("a", "aa*2"), ("abc", "ac*4")] {
        let mut stage = Stage::running(2, nodes);
        stage.silence(1);
        assert_eq!(stage.after(RETURN - MOMENT), None);
        assert_eq!(stage.after(MOMENT).unwrap(), expected);
    }
}

#[test]
fn a_worker_has_time_to_fetch_its_files_and_start() {
    let mut stage = Stage::with(&[('a', 1), ('b', 1)]);
    stage.submit("t", 1);
    assert_eq!(stage.after(MOMENT).unwrap(), "a*1");
    stage.scene.nodes.get_mut("a").unwrap().fetching = vec![stage.key(0)];
    assert_eq!([stage.after(MOMENT), stage.after(START_UP * 2)], [None, None]);
    stage.join('a', 1);
    assert_eq!(stage.after(START_UP - MOMENT), None);
    assert_eq!(stage.after(MOMENT).unwrap(), "b*1");
}

#[test]
fn nothing_moves_just_after_an_outage() {
    let mut stage = Stage::running(2, "abc");
    stage.scene.nodes.remove("a");
    stage.scene.workers.clear();
    stage.scene.current_since = stage.scene.now;
    assert_eq!(stage.after(REUNION - MOMENT), None);
    assert_eq!(stage.after(MOMENT).unwrap(), "cc*2");
}

#[test]
fn one_that_keeps_dying_moves_ever_more_seldom() {
    let mut stage = Stage::running(1, "a");
    stage.fail("a", 0, DEATHS_TO_MOVE);
    assert_eq!(stage.after(MOMENT), None, "it has nowhere to go");
    stage.join('b', 4);
    assert_eq!(stage.after(MOMENT).unwrap(), "b*4");
    stage.fail("b", 0, DEATHS_TO_MOVE);
    assert_eq!([stage.after(MOMENT), stage.after(START_UP * 2)], [None, None]);
    stage.fail("b", 0, DEATHS_TO_MOVE + 1);
    assert_eq!(stage.after(MOMENT).unwrap(), "a*4");
}

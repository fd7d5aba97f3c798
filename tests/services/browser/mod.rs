//! The web UI in headless Chromium. The steps are in `scenarios.mjs`.

use std::process::Command;

use crate::harness::{Process, Sandbox, Server, repository};

fn visit(scenario: &str) {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &[]);
    let mut command = Command::new("node");
    command.arg(repository().join("tests/services/browser/scenarios.mjs")).arg(scenario);
    command.current_dir(sandbox.path("")).envs([("TINE_URL", &server.url), ("TINE_TOKEN", &server.token)]);
    Process::start(command).finish().succeeds();
}

macro_rules! scenarios {
    ($($name:ident),* $(,)?) => {$(
        #[test]
        #[ignore = "needs Chromium and Playwright; run tests/services/run"]
        fn $name() {
            visit(stringify!($name));
        }
    )*};
}

scenarios![
    signing_in_keeps_the_token_in_the_tab_alone,
    the_graph_and_charts_follow_the_input,
    the_console_follows_commits_and_never_repeats_a_write,
    actions_ask_first_and_work_by_keyboard,
    a_failing_topology_shows_its_error_and_next_restart,
    hostile_names_and_data_stay_text,
    a_large_graph_has_no_overlaps_and_fits_a_narrow_window,
];

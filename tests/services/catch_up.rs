//! A run with a live source ends only when it is interrupted.

use crate::harness::{Ended, Process, Sandbox};

impl Sandbox {
    /// Runs `script` until all that its sources hold is read and published, or it fails.
    pub fn catch_up(&self, script: &str) -> Ended {
        self.catch_up_with(&[], script)
    }

    pub fn catch_up_with(&self, variables: &[(&str, &str)], script: &str) -> Ended {
        self.write("job.sql", format!("{script} FLUSH; SELECT 'caught up' AS news;"));
        let mut command = self.command(&["run", "job.sql", "--state", "state"]);
        command.envs(variables.iter().copied());
        let mut tine = Process::start(command);
        if tine.stdout.any(|line| line.contains("caught up")) { tine.stop(libc::SIGINT) } else { tine.finish() }
    }
}

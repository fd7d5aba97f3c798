//! Kills Tine and the far side at random moments, while input flows.
//!
//! `TINE_TEST_KILLS` is the number of kills, and `TINE_TEST_SEED` picks the victims and the moments.

use std::time::Instant;

use fastrand::Rng;

use crate::harness::{Process, setting};

pub struct Chaos<'a> {
    /// How many, unless `TINE_TEST_KILLS` says. The first of every three is the far side's.
    pub kills: u64,
    /// Starts a run that does not end by itself, always on the same state.
    pub start: &'a mut dyn FnMut() -> Process,
    /// Kills the far side, and returns when it is up again.
    pub crash: &'a mut dyn FnMut(),
    /// Adds the piece of input with this number. They count from 0.
    pub feed: &'a mut dyn FnMut(usize),
    /// Waits until this piece, the last that was fed, has come through. Kills are aimed by how long that takes.
    pub await_piece: &'a mut dyn FnMut(&mut Process, usize),
}

impl Chaos<'_> {
    /// Gives the number of pieces that were fed, and Tine, which is running and has seen the last of them through.
    pub fn run(self) -> (usize, Process) {
        let (kills, seed) = (setting("TINE_TEST_KILLS", self.kills), setting("TINE_TEST_SEED", 1));
        let (mut random, mut fed) = (Rng::with_seed(seed), 0);
        let mut feed = || {
            (self.feed)(fed);
            fed += 1;
            fed - 1
        };
        let mut pass_a_piece = |tine: &mut Process, piece| {
            let began = Instant::now();
            (self.await_piece)(tine, piece);
            began.elapsed()
        };
        let mut tine = (self.start)();
        let start_up = pass_a_piece(&mut tine, feed());
        for kill in 0..kills {
            let spares_tine = kill % 3 == 0;
            let mut span = start_up;
            // The others strike while it is still recovering.
            if spares_tine || random.u8(..4) > 0 {
                pass_a_piece(&mut tine, feed());
                span = pass_a_piece(&mut tine, feed());
            }
            feed();
            std::thread::sleep(span.mul_f64(random.f64()));
            if spares_tine {
                (self.crash)();
            } else {
                let ended = tine.stop(libc::SIGKILL);
                assert_eq!(ended.status, None, "seed {seed}, kill {kill}: it had ended by itself: {}", ended.stderr);
                feed();
                tine = (self.start)();
            }
        }
        pass_a_piece(&mut tine, feed());
        (fed, tine)
    }
}

//! Random queries over event time. SQLite's side leaves out the rows that came too late for the view.

use super::SINCE;
use super::queries::Generator;

fn interval(seconds: i64) -> String {
    format!("INTERVAL '{seconds}' SECOND")
}

fn seconds(time: &str) -> String {
    format!("{{CAST(extract(epoch FROM {time}) AS BIGINT)~{time}}}")
}

/// The rows of a table whose `deadline` the watermark had not reached when they came.
fn in_time(table: &str, deadline: &str) -> String {
    format!("(SELECT * FROM {table} WHERE '{table}' <> 'log' OR step < {SINCE} OR {deadline} > mark)")
}

impl Generator<'_> {
    /// Rows with `window_start` and `window_end`.
    fn windowed(&mut self, table: &str) -> String {
        let (step, size) = self.pick(&[(2, 6), (5, 10), (3, 3), (4, 10)]);
        let (lengths, ends) = (
            format!("{}, {}", interval(step), interval(size)),
            "WITH RECURSIVE n(i) AS (SELECT -5 UNION ALL SELECT i + 1 FROM n WHERE i < 50)",
        );
        let (tine, sqlite) = match self.rng.usize(..4) {
            0 => (
                format!("TUMBLE({table}, ts, {})", interval(size)),
                format!(
                    "SELECT *, ts / {size} * {size} AS window_start, (ts / {size} + 1) * {size} AS window_end FROM {}",
                    in_time(table, &format!("(ts / {size} + 1) * {size}"))
                ),
            ),
            1 if size % step == 0 => (
                format!("CUMULATE({table}, ts, {lengths})"),
                format!(
                    "{ends} SELECT *, ts / {size} * {size} AS window_start, i * {step} AS window_end FROM {}, n \
                     WHERE i * {step} > ts AND i * {step} <= (ts / {size} + 1) * {size}",
                    in_time(table, &format!("(ts / {step} + 1) * {step}"))
                ),
            ),
            1 | 2 => (
                format!("HOP({table}, ts, {lengths})"),
                format!(
                    "{ends} SELECT *, i * {step} AS window_start, i * {step} + {size} AS window_end FROM {}, n \
                     WHERE ts >= i * {step} AND ts < i * {step} + {size}",
                    in_time(table, &format!("((ts - {size}) / {step} + 1) * {step} + {size}"))
                ),
            ),
            _ => (
                format!("SESSION({table}, ts, {}, k)", interval(step)),
                format!(
                    "SELECT *, min(ts) OVER w AS window_start, max(ts) OVER w + {step} AS window_end \
                     FROM (SELECT *, total(opens) OVER (PARTITION BY k ORDER BY ts) AS session \
                       FROM (SELECT *, ts - lag(ts) OVER (PARTITION BY k ORDER BY ts) > {step} AS opens FROM {})) \
                     WINDOW w AS (PARTITION BY k, session)",
                    in_time(table, "ts + 1")
                ),
            ),
        };
        format!("{{{tine}~({sqlite})}}")
    }

    pub fn time_window(&mut self) -> String {
        let table = if self.large.is_none() && self.rng.bool() { "log" } else { self.table() };
        let (rows, start, end) = (self.windowed(table), seconds("w.window_start"), seconds("w.window_end"));
        let (v, s) = (self.aggregate("w"), self.text_aggregate("w"));
        match self.rng.usize(..6) {
            0 => format!("SELECT {start} AS k, {end} + v AS v, s FROM {rows} w"),
            1 => format!("SELECT {end} AS k, {v} AS v, {s} AS s FROM {rows} w GROUP BY window_start, window_end"),
            2 => format!(
                "SELECT k, {end} + v AS v, s FROM (SELECT k, v, s, window_end, \
                 rank() OVER (PARTITION BY window_end ORDER BY v NULLS LAST) AS n FROM {rows} w) w WHERE n <= 2"
            ),
            3 if self.large.is_none() => format!(
                "SELECT {end} AS k, x.v, w.s FROM (SELECT DISTINCT window_end, k, s FROM {rows} w) w {} JOIN \
                 (SELECT window_end, k, {v} AS v FROM {rows} w GROUP BY window_end, k) x \
                 ON w.window_end = x.window_end AND w.k = x.k",
                self.pick(&["", "LEFT", "FULL"])
            ),
            _ => format!(
                "SELECT k, {v} + 100 * {start} AS v, {s} AS s FROM {rows} w GROUP BY window_start, window_end, k"
            ),
        }
    }

    pub fn interval_join(&mut self) -> String {
        let (before, after) = (self.rng.i64(0..4), self.rng.i64(1..4));
        let (rows, kind) = (format!("{{log~{}}}", in_time("log", "ts + 1")), self.pick(&["", "LEFT", "RIGHT", "FULL"]));
        format!(
            "SELECT x.k, x.v - y.v AS v, y.s FROM {rows} x {kind} JOIN {rows} y ON x.k = y.k \
             AND y.ts BETWEEN x.ts - {{{}~{before}}} AND x.ts + {{{}~{after}}}",
            interval(before),
            interval(after)
        )
    }
}

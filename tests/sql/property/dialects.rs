//! One text for both engines: `{a~b}` is `a` for Tine and `b` for SQLite. Choices may nest.

pub fn for_tine(sql: &str) -> String {
    spell(sql, false)
}

pub fn for_sqlite(sql: &str) -> String {
    spell(sql, true)
}

fn spell(sql: &str, second: bool) -> String {
    let mut open = Vec::new();
    let is_kept = |c: &char| {
        match c {
            '{' => open.push(false),
            '~' => *open.last_mut().unwrap() = true,
            '}' => _ = open.pop(),
            _ => return open.iter().all(|&side| side == second),
        }
        false
    };
    sql.chars().filter(is_kept).collect()
}

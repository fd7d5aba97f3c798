//! Random queries. Every one gives two integers and a text, named `k, v, s`, so any can be the input of any other.

use fastrand::Rng;

use super::changes::{SOURCE, TABLES};

pub struct View {
    pub name: String,
    pub query: String,
    /// Then it cannot be a DRPC function.
    pub reads_source: bool,
    joins: usize,
}

pub struct Generator<'a> {
    pub rng: Rng,
    views: &'a [View],
    /// A query reads it only once, since pairing it with itself would take too long.
    pub large: Option<&'static str>,
    large_is_read: bool,
    reads_source: bool,
    /// Each join multiplies the rows, so a query has only a few, counting those of the views that it reads.
    joins: usize,
    names: usize,
}

const JOINS_MAX: usize = 2;

impl<'a> Generator<'a> {
    pub fn new(rng: Rng, views: &'a [View], large: Option<&'static str>) -> Self {
        Self { rng, views, large, large_is_read: false, reads_source: false, joins: 0, names: 0 }
    }

    pub fn view(mut self) -> View {
        let depth = if self.large.is_some() { 1 } else { self.rng.usize(1..=3) };
        let query = self.query(depth);
        View { name: format!("v{}", self.views.len()), query, reads_source: self.reads_source, joins: self.joins }
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("r{}", self.names)
    }

    pub fn table(&mut self) -> &'static str {
        match self.large {
            Some(large) if !std::mem::replace(&mut self.large_is_read, true) => large,
            large => std::iter::repeat_with(|| self.pick(&TABLES)).find(|table| Some(*table) != large).unwrap(),
        }
    }

    /// Something to put in FROM, and its name there.
    fn input(&mut self, depth: usize) -> (String, String) {
        let view =
            self.rng.choice(self.views).filter(|view| self.large.is_none() && self.joins + view.joins <= JOINS_MAX);
        let relation = match (self.rng.usize(..10), view) {
            (0..7, _) if depth > 1 => format!("({})", self.query(depth - 1)),
            (7 | 8, Some(view)) => {
                self.joins += view.joins;
                view.name.clone()
            }
            (9, _) if self.large.is_none() => {
                self.reads_source = true;
                SOURCE.into()
            }
            _ => self.table().into(),
        };
        let name = self.name();
        (format!("{relation} {name}"), name)
    }

    fn two_inputs(&mut self, depth: usize) -> [(String, String); 2] {
        let mut inputs = [self.input(depth), self.input(depth)];
        self.rng.shuffle(&mut inputs);
        inputs
    }

    fn number(&mut self, of: &str) -> String {
        let choices = [
            "@.k",
            "@.v",
            "@.v",
            "@.k + @.v",
            "@.v % 3",
            "coalesce(@.v, 0)",
            "-@.v",
            "length(@.s)",
            "nullif(@.k, 1)",
            "2",
            "CASE WHEN @.v > 2 THEN @.k ELSE @.v END",
            "@.v / nullif(@.k, 0)",
        ];
        self.pick(&choices).replace('@', of)
    }

    fn condition(&mut self, of: &str) -> String {
        let choices = [
            "@.v > 1",
            "@.k = 1",
            "@.k <> @.v",
            "@.v IS NULL",
            "@.k IS NOT NULL",
            "@.s LIKE 'a%'",
            "@.k IN (0, 2)",
            "@.v NOT IN (1, 2, 3, 5, 7)",
            "@.v BETWEEN 0 AND 4",
            "(@.k < 2 OR @.s = 'b')",
            "NOT (@.v < 3 AND @.k > 0)",
            "@.k IS DISTINCT FROM 2",
            "coalesce(@.k, 1) = 1",
        ];
        self.pick(&choices).replace('@', of)
    }

    fn relating(&mut self, a: &str, b: &str) -> String {
        let choices = [
            "@.k = #.k",
            "@.k = #.k",
            "@.k = #.k AND @.s = #.s",
            "@.k = #.k AND @.v < #.v",
            "@.k = #.v",
            "@.v > #.v",
            "@.k IS NOT DISTINCT FROM #.k",
            "@.k + 1 = #.k",
            "(@.k = #.k OR @.v = #.v)",
            "@.s = #.s AND @.v <> #.v",
            "@.k = #.k AND #.v > 2",
            "@.k = #.k AND @.v > 2",
            "@.k = #.k AND @.v IS NOT DISTINCT FROM #.v",
        ];
        self.pick(&choices).replace('@', a).replace('#', b)
    }

    /// An order by some columns, or one in which only equal rows tie.
    fn order(&mut self, of: &str, is_total: bool) -> String {
        let mut columns = ["k", "v", "s"];
        self.rng.shuffle(&mut columns);
        let count = if is_total { 3 } else { self.rng.usize(1..3) };
        columns[..count]
            .iter()
            .map(|column| format!("{of}.{column} {}", self.direction()))
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn direction(&mut self) -> &'static str {
        self.pick(&["{~NULLS LAST}", "DESC {~NULLS FIRST}", "NULLS FIRST", "DESC NULLS LAST"])
    }

    /// An aggregate that gives an integer.
    pub fn aggregate(&mut self, of: &str) -> String {
        let choices = [
            "count(*)",
            "count(@)",
            "sum(@)",
            "min(@)",
            "max(@)",
            "count(DISTINCT @)",
            "sum(DISTINCT @)",
            "count(*) FILTER (WHERE #)",
            "max(@) FILTER (WHERE #)",
            "count(DISTINCT @) FILTER (WHERE #)",
            "CAST(round(avg(@) * count(@)) AS BIGINT)",
            "CAST(sum(CAST(@ AS DOUBLE)) AS BIGINT)",
            "{CAST(var_pop((@) % 9) * count(@) * count(@) AS BIGINT)~count(@) * sum(((@) % 9) * ((@) % 9)) - sum((@) % 9) * sum((@) % 9)}",
            "{percentile_disc(0.5) WITHIN GROUP (ORDER BY @)~json_group_array(@ ORDER BY @) FILTER (WHERE @ IS NOT NULL) ->> ((count(@) - 1) / 2)}",
            "{CAST(2 * percentile_cont(0.5) WITHIN GROUP (ORDER BY @) AS BIGINT)~(json_group_array(@ ORDER BY @) FILTER (WHERE @ IS NOT NULL) ->> ((count(@) - 1) / 2)) + (json_group_array(@ ORDER BY @) FILTER (WHERE @ IS NOT NULL) ->> (count(@) / 2))}",
            "{CAST(bool_or(#) AS INT)~max(#)}",
        ];
        // SQLite takes an aggregate of no column for one of an outer query.
        let number = std::iter::repeat_with(|| self.number(of)).find(|number| number.contains(of)).unwrap();
        self.pick(&choices).replace('@', &number).replace('#', &self.condition(of))
    }

    pub fn text_aggregate(&mut self, of: &str) -> String {
        let choices = [
            "min(@.s)",
            "max(@.s)",
            "'x'",
            "string_agg(@.s, '+' ORDER BY @.s DESC)",
            "{string_agg(DISTINCT @.s, ',' ORDER BY @.s)~group_concat(DISTINCT @.s ORDER BY @.s)}",
            "{last_value(@.s ORDER BY @.v, @.s)~json_group_array(@.s ORDER BY @.v DESC NULLS FIRST, @.s DESC NULLS FIRST) ->> 0}",
        ];
        self.pick(&choices).replace('@', of)
    }

    fn query(&mut self, depth: usize) -> String {
        match self.rng.usize(..20) {
            0..3 if self.joins < JOINS_MAX => self.join(depth),
            3 => self.as_of(depth),
            4..7 => self.subquery(depth),
            7 => self.set_operation(depth),
            8..10 => self.group(depth),
            10 => self.grouping_sets(depth),
            11 => self.limit(depth),
            12 => self.rank_filter(depth),
            13..15 => self.over(depth),
            15 | 16 => self.time_window(),
            17 if self.joins < JOINS_MAX && self.large.is_none() => {
                self.joins += 1;
                if self.rng.bool() { self.interval_join() } else { self.shared_cte(depth) }
            }
            _ => {
                let (from, a) = self.input(depth);
                let (distinct, k, v) = (self.pick(&["", "DISTINCT"]), self.pick(&["k", "v"]), self.number(&a));
                format!("SELECT {distinct} {a}.{k} AS k, {v} AS v, {a}.s FROM {from} WHERE {}", self.condition(&a))
            }
        }
    }

    fn join(&mut self, depth: usize) -> String {
        self.joins += 1;
        let [(left, a), (right, b)] = self.two_inputs(depth);
        let (kind, on) = (
            self.pick(&["", "LEFT", "RIGHT", "FULL", "CROSS", "SEMI", "ANTI", "LATERAL", "USING"]),
            self.relating(&a, &b),
        );
        let side = self.pick(&[&a, &b]);
        let filter = if self.rng.usize(..3) == 0 { self.condition(side) } else { "TRUE".into() };
        let columns = self.pick(&[
            "@.k, #.v, @.s",
            "#.k, @.v + #.v AS v, #.s",
            "coalesce(@.k, #.k) AS k, @.v, #.s",
            "@.k, @.v, @.s",
        ]);
        let columns = columns.replace('@', &a).replace('#', &b);
        match kind {
            "CROSS" => format!("SELECT {columns} FROM {left}, {right} WHERE {on} AND {filter}"),
            "SEMI" | "ANTI" => {
                let not = if kind == "ANTI" { "NOT" } else { "" };
                format!(
                    "SELECT {a}.k, {a}.v, {a}.s FROM {left} \
                     {{LEFT {kind} JOIN {right} ON {on}~WHERE {not} EXISTS (SELECT 1 FROM {right} WHERE {on})}}"
                )
            }
            "USING" => {
                let kind = self.pick(&["", "LEFT", "RIGHT", "FULL"]);
                format!("SELECT k, {a}.v, {b}.s FROM {left} {kind} JOIN {right} USING (k) WHERE k IS DISTINCT FROM 2")
            }
            "LATERAL" => {
                let (value, c) = (format!("(SELECT {} AS v FROM {right} WHERE {on})", self.aggregate(&b)), self.name());
                format!("SELECT {a}.k, {{{c}.v~{value}}} AS v, {a}.s FROM {left}{{, LATERAL {value} {c}~}}")
            }
            _ => format!("SELECT {columns} FROM {left} {kind} JOIN {right} ON {on} WHERE {filter}"),
        }
    }

    fn shared_cte(&mut self, depth: usize) -> String {
        self.joins += 1;
        let ((from, a), shared, on) = (self.input(depth), self.name(), self.relating("x", "y"));
        format!(
            "WITH {shared} AS (SELECT {a}.k, {a}.v, {a}.s FROM {from} WHERE {}) \
             SELECT x.k, y.v, x.s FROM {shared} x {} JOIN {shared} y ON {on}",
            self.condition(&a),
            self.pick(&["", "LEFT", "FULL"])
        )
    }

    fn as_of(&mut self, depth: usize) -> String {
        let [(left, a), (right, b)] = self.two_inputs(depth);
        let (operator, nearest) = self.pick(&[(">=", "max"), (">", "max"), ("<=", "min"), ("<", "min")]);
        let (near, on) = (format!("{a}.v {operator} {b}.v"), format!("{a}.k = {b}.k"));
        format!(
            "SELECT {a}.k, {{{b}.v~(SELECT {nearest}({b}.v) FROM {right} WHERE {on} AND {near})}} AS v, {a}.s \
             FROM {left} {{ASOF JOIN {right} MATCH_CONDITION ({near}) ON {on}~}}"
        )
    }

    fn subquery(&mut self, depth: usize) -> String {
        let [(outer, a), (inner, b)] = self.two_inputs(depth);
        let condition = if self.rng.usize(..3) == 0 { self.condition(&b) } else { self.relating(&a, &b) };
        let (rows, not) = (format!("FROM {inner} WHERE {condition}"), self.pick(&["", "NOT"]));
        let value = match self.rng.usize(..5) {
            1 => format!("(SELECT {} {rows} AND {b}.k = 1 GROUP BY {b}.k)", self.aggregate(&b)),
            0 => format!("(SELECT {b}.v {rows} ORDER BY {} LIMIT 1)", self.order(&b, true)),
            _ => format!("(SELECT {} {rows})", self.aggregate(&b)),
        };
        let test = match self.rng.usize(..14) {
            8 => format!("{not} EXISTS (SELECT {b}.s {rows} GROUP BY {b}.s HAVING {} > 1)", self.aggregate(&b)),
            9 => format!("{a}.k {not} IN (SELECT {} {rows})", self.aggregate(&b)),
            10 => format!("{a}.v {not} IN (SELECT {b}.v {rows} ORDER BY {} LIMIT 2)", self.order(&b, true)),
            11 => format!("({a}.k, {a}.s) {not} IN (SELECT {b}.k, {b}.s {rows})"),
            12 => format!("{a}.k < (SELECT count(*) + 1 {rows} HAVING count(*) < 2)"),
            0 | 1 => format!("{not} EXISTS (SELECT 1 {rows})"),
            2 | 3 => format!("{} {not} IN (SELECT {b}.v {rows})", self.number(&a)),
            4 => {
                format!("{a}.v {{> ALL (SELECT {b}.v {rows})~IS {a}.v AND NOT (1 IN (SELECT {a}.v <= {b}.v {rows}))}}")
            }
            5 => format!("{a}.v >= {value}"),
            _ => return format!("SELECT {a}.k, {value} AS v, {a}.s FROM {outer}"),
        };
        let all = format!("SELECT {a}.k, {a}.v, {a}.s FROM {outer} WHERE");
        match self.rng.usize(..4) {
            0 => format!("SELECT {a}.k, CAST(({test}) AS INT) AS v, {a}.s FROM {outer}"),
            1 => format!("{all} {} OR {test}", self.condition(&a)),
            _ => format!("{all} {test}"),
        }
    }

    fn set_operation(&mut self, depth: usize) -> String {
        let columns = self.pick(&["k, v, s", "k, v % 2 AS v, 'x' AS s"]);
        let [left, right] = self.two_inputs(depth).map(|(from, _)| format!("SELECT {columns} FROM {from}"));
        let (operator, all) = (self.pick(&["UNION", "INTERSECT", "EXCEPT"]), self.pick(&["", "ALL"]));
        if operator == "UNION" || all.is_empty() {
            return format!("{left} {operator} {all} {right}");
        }
        let numbered = |rows: &str| format!("SELECT *, row_number() OVER (PARTITION BY k, v, s) FROM ({rows})");
        format!(
            "{{{left} {operator} ALL {right}~SELECT k, v, s FROM ({} {operator} {})}}",
            numbered(&left),
            numbered(&right)
        )
    }

    fn group(&mut self, depth: usize) -> String {
        let (from, a) = self.input(depth);
        let (v, s) = (self.aggregate(&a), self.text_aggregate(&a));
        let having =
            if self.rng.usize(..3) == 0 { format!("HAVING {} > 1", self.aggregate(&a)) } else { String::new() };
        match self.rng.usize(..5) {
            0 => format!("SELECT {} AS k, {v} AS v, {s} AS s FROM {from} {having}", self.aggregate(&a)),
            1 => format!("SELECT {a}.k, {v} AS v, {a}.s FROM {from} GROUP BY {a}.k, {a}.s {having}"),
            2 => format!("SELECT {a}.v % 3 AS k, {v} AS v, {s} AS s FROM {from} GROUP BY 1 {having}"),
            _ => format!("SELECT {a}.k, {v} AS v, {s} AS s FROM {from} GROUP BY {a}.k {having}"),
        }
    }

    fn grouping_sets(&mut self, depth: usize) -> String {
        let (from, a) = self.input(depth);
        let v = self.aggregate(&a);
        let sets: [(_, &[usize]); 3] = [
            ("ROLLUP (k, s)", &[0, 1, 3]),
            ("CUBE (k, s)", &[0, 1, 2, 3]),
            ("GROUPING SETS ((k), (s), (k))", &[1, 2, 1]),
        ];
        let (spelling, absent) = self.pick(&sets);
        let branch = |&absent: &usize| {
            let (k, s, by) = [
                ("k", "s", "GROUP BY k, s"),
                ("k", "NULL", "GROUP BY k"),
                ("NULL", "s", "GROUP BY s"),
                ("NULL", "NULL", ""),
            ][absent];
            format!("SELECT {k} AS k, {v} + {absent} AS v, {s} AS s FROM {from} {by}")
        };
        let branches = absent.iter().map(branch).collect::<Vec<_>>().join(" UNION ALL ");
        format!("{{SELECT k, {v} + grouping(k, s) AS v, s FROM {from} GROUP BY {spelling}~{branches}}}")
    }

    fn limit(&mut self, depth: usize) -> String {
        let (from, a) = self.input(depth);
        let (limit, offset) = (self.pick(&["1", "3", "5", "4500", "{ALL~-1}"]), self.pick(&[0, 0, 1, 4]));
        format!("SELECT k, v, s FROM {from} ORDER BY {} LIMIT {limit} OFFSET {offset}", self.order(&a, true))
    }

    fn partition(&mut self, of: &str) -> String {
        self.pick(&["", "PARTITION BY @.k", "PARTITION BY @.k", "PARTITION BY @.s, @.k % 2"]).replace('@', of)
    }

    fn rank_filter(&mut self, depth: usize) -> String {
        let ((from, a), function) = (self.input(depth), self.pick(&["row_number", "rank", "dense_rank"]));
        let rank =
            format!("{function}() OVER ({} ORDER BY {})", self.partition(&a), self.order(&a, function == "row_number"));
        let (bound, b) = (self.pick(&["= 1", "<= 2", "< 4", "= 2", "> 1", "BETWEEN 2 AND 3"]), self.name());
        let ranked = format!("FROM (SELECT k, v, s, {rank} AS n FROM {from}) {b} WHERE n {bound}");
        match self.rng.usize(..3) {
            0 => format!("SELECT k, v, s {{FROM {from} QUALIFY {rank} {bound}~{ranked}}}"),
            1 => format!("SELECT k, n AS v, s {ranked}"),
            _ => format!("SELECT k, v, s {ranked} AND {}", self.condition(&b)),
        }
    }

    fn over(&mut self, depth: usize) -> String {
        let (from, a) = self.input(depth);
        let (partition, unit) = (self.partition(&a), self.pick(&["ROWS", "ROWS", "RANGE", "GROUPS"]));
        let order =
            if unit == "RANGE" { format!("{a}.v {}", self.direction()) } else { self.order(&a, unit == "ROWS") };
        let mut call = || {
            let bounds = [
                "UNBOUNDED PRECEDING",
                "3 PRECEDING",
                "1 PRECEDING",
                "CURRENT ROW",
                "1 FOLLOWING",
                "2 FOLLOWING",
                "UNBOUNDED FOLLOWING",
            ];
            let start = self.pick(&[0, 0, 1, 2, 3, 4]);
            let end = if start == 0 && self.rng.bool() { 3 } else { self.rng.usize(start.max(1)..7) };
            let functions = [
                "sum(@)#",
                "count(*)#",
                "count(@)#",
                "min(@)#",
                "max(@)#",
                "sum(@) FILTER (WHERE @ > 1)#",
                "rank()",
                "dense_rank()",
                "first_value(@)#",
                "last_value(@)#",
                "nth_value(@, 2)#",
                "lag(@)",
                "lead(@, 2, 9)",
                "row_number()",
                "ntile(3)",
            ];
            // The later ones tell peers apart, so they need a total order.
            let function = self
                .pick(&functions[..if unit == "ROWS" { functions.len() } else { 8 }])
                .replace('@', &format!("{a}.v"));
            match function.strip_suffix('#') {
                Some(framed) => format!(
                    "{framed} OVER ({partition} ORDER BY {order} {unit} BETWEEN {} AND {})",
                    bounds[start], bounds[end]
                ),
                None => format!("{function} OVER ({partition} ORDER BY {order})"),
            }
        };
        let (first, second) = (call(), call());
        let k = if self.rng.usize(..3) == 0 { second } else { format!("{a}.k") };
        format!("SELECT {k} AS k, {first} AS v, {a}.s FROM {from}")
    }
}

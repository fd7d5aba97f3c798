-- Page views for each URL and hour, from an Apache or nginx access log. Try your own with -p input=access.log
CREATE SOURCE requests (
  client TEXT, ts TIMESTAMP, method TEXT, url TEXT, status INT, bytes BIGINT,
  -- A request is logged when it ends, so a log is a little out of order.
  WATERMARK FOR ts AS ts - INTERVAL '5' MINUTE
) WITH (
  connector = 'file', path = '${input:-examples/data/access.log}', format = 'regex', null_literal = '-',
  pattern = '^(?<client>\S+) \S+ \S+ \[(?<ts>[^\]]+)\] "(?<method>\S+) (?<url>\S+)[^"]*" (?<status>\d+) (?<bytes>\S+)'
);

CREATE MATERIALIZED VIEW page_views AS
  SELECT window_start AS hour, url, count(*) AS views
  FROM TUMBLE(requests, ts, INTERVAL '1' HOUR)
  WHERE method = 'GET' AND status < 400
  GROUP BY window_start, url;

CREATE DRPC views AS SELECT hour, views FROM page_views WHERE url = $args ORDER BY hour;

SELECT hour, url, views FROM page_views ORDER BY views DESC, hour, url LIMIT 10;

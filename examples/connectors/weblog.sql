-- The classic: a web server's log goes to Kafka, and page views are counted from there into Redis and PostgreSQL.
--   REDIS_URL=redis://localhost PG_URL=postgres://user:password@localhost/site \
--     tine run examples/connectors/weblog.sql --state state -p input=/var/log/nginx/access.log

-- Each web server ships its log. This half could as well be a script of its own.
CREATE SOURCE log_lines (line TEXT)
  WITH (connector = 'file', path = '${input:-examples/data/access.log}', follow = true);

CREATE SINK shipped FROM log_lines
  WITH (connector = 'kafka', brokers = '${brokers:-localhost:9092}', topic = 'weblog', format = 'text');

CREATE SOURCE requests (ts TIMESTAMP, method TEXT, url TEXT, status INT) WITH (
  connector = 'kafka', brokers = '${brokers:-localhost:9092}', topic = 'weblog', format = 'regex',
  pattern = '^\S+ \S+ \S+ \[(?<ts>[^\]]+)\] "(?<method>\S+) (?<url>\S+)[^"]*" (?<status>\d+)'
);

CREATE MATERIALIZED VIEW page_views AS
  SELECT url, ts::DATE AS day, count(*) AS views FROM requests WHERE method = 'GET' AND status < 400 GROUP BY url, day;

-- The hash views:URL, for the site to show.
CREATE SINK totals AS SELECT url, sum(views) AS views FROM page_views GROUP BY url
  WITH (connector = 'redis', url = '${env:REDIS_URL}', prefix = 'views:');

-- A table of the same name, for reports.
CREATE SINK daily_views FROM page_views WITH (connector = 'postgres', url = '${env:PG_URL}');

-- Alerts from a temperature sensor. Try your own with -p input=readings.csv, and -p limit=90
CREATE SOURCE readings (timestamp TIMESTAMP, value DOUBLE, WATERMARK FOR timestamp AS timestamp - INTERVAL '1' HOUR)
  WITH (connector = 'file', path = '${input:-examples/data/temperatures.csv}');

-- An hour is judged once, when no more of its readings can arrive.
CREATE MATERIALIZED VIEW hot_hours AS
  SELECT window_start AS hour, avg(value) AS mean
  FROM TUMBLE(readings, timestamp, INTERVAL '1' HOUR)
  GROUP BY window_start
  HAVING avg(value) > '${limit:-100}'::DOUBLE
  EMIT ON WINDOW CLOSE;

CREATE MATERIALIZED VIEW jumps AS
  SELECT timestamp, value - lag(value) OVER (ORDER BY timestamp) AS change
  FROM readings
  QUALIFY abs(change) > 10;

SELECT hour AS time, 'hot hour' AS alert, round(mean, 1) AS degrees FROM hot_hours
UNION ALL
SELECT timestamp, 'sudden change', round(change, 1) FROM jumps
ORDER BY time, alert;

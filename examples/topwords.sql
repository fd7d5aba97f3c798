-- The three commonest words of the last three minutes, for every minute. Try your own with -p input=posts.jsonl
CREATE SOURCE posts (ts TIMESTAMP, text TEXT, WATERMARK FOR ts AS ts - INTERVAL '10' SECOND)
  WITH (connector = 'file', path = '${input:-examples/data/posts.jsonl}', format = 'json');

CREATE VIEW words AS SELECT ts, word FROM posts, unnest(tokenize(text)) AS t(word) WHERE length(word) > 3;

CREATE MATERIALIZED VIEW top_words AS
  SELECT window_end, word, count(*) AS n
  FROM HOP(words, ts, INTERVAL '1' MINUTE, INTERVAL '3' MINUTE)
  GROUP BY window_end, word
  QUALIFY row_number() OVER (PARTITION BY window_end ORDER BY count(*) DESC, word) <= 3;

SELECT window_end, word, n FROM top_words ORDER BY window_end, n DESC, word;

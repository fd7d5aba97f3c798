-- Counts words. Try it on your own text with -p input=book.txt
CREATE SOURCE lines (line TEXT)
  WITH (connector = 'file', path = '${input:-examples/data/sentences.txt}', format = 'text');

CREATE MATERIALIZED VIEW counts AS
  SELECT word, count(*) AS n FROM lines, unnest(split(line)) AS t(word) GROUP BY word;

CREATE DRPC words AS
  SELECT coalesce(sum(n), 0) AS total FROM unnest(split($args)) AS t(word) JOIN counts USING (word);

SELECT word, n FROM counts ORDER BY n DESC, word LIMIT 10;

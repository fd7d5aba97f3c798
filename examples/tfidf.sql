-- TF-IDF over a folder, where each file is a document. Try your own with -p input=folder
CREATE SOURCE lines (line TEXT, doc TEXT METADATA FROM 'file_name')
  WITH (connector = 'file', path = '${input:-examples/data/documents}', format = 'text');

CREATE MATERIALIZED VIEW tf AS
  SELECT doc, term, count(*) AS tf FROM lines, unnest(tokenize(line)) AS t(term) GROUP BY doc, term;

CREATE MATERIALIZED VIEW df AS SELECT term, count(*) AS df FROM tf GROUP BY term;

CREATE MATERIALIZED VIEW d AS SELECT count(DISTINCT doc) AS d FROM lines;

-- Each new document changes every score, so scores are computed for each call and never stored.
CREATE VIEW scores AS
  SELECT doc, term, tf * ln(d::DOUBLE / (1 + df)) AS score FROM tf JOIN df USING (term) CROSS JOIN d;

CREATE DRPC tfidf(doc TEXT, term TEXT) AS
  SELECT doc, term, score FROM scores WHERE doc = $doc AND term = $term;

CREATE DRPC search AS
  SELECT doc, sum(score) AS score FROM unnest(tokenize($args)) AS t(term) JOIN scores USING (term)
  GROUP BY doc ORDER BY score DESC, doc LIMIT 10;

CALL search('tide harbour');

-- Prints each change to a count, as JSON Lines.
--   tine run examples/connectors/stdout.sql
CREATE TABLE visits (page TEXT);

CREATE SINK changes AS
  SELECT page, count(*) AS views FROM visits GROUP BY page
  WITH (connector = 'stdout');

INSERT INTO visits VALUES ('/');
INSERT INTO visits VALUES ('/');

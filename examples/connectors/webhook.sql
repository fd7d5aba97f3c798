-- Posts each reading that is too hot, as a JSON object.
--   HOOK_URL=https://example.com/alerts HOOK_TOKEN=… tine run examples/connectors/webhook.sql --state state
CREATE SOURCE readings (sensor TEXT, celsius INT)
  WITH (connector = 'fixed', rows = 'boiler,96
boiler,104
cellar,12');

CREATE SINK alerts AS
  SELECT * FROM readings WHERE celsius > 100
  WITH (connector = 'webhook', url = '${env:HOOK_URL}', 'headers.Authorization' = 'Bearer ${env:HOOK_TOKEN}');

-- Adds up each player's points from a Redis stream, and keeps them in the hashes score:PLAYER.
--   redis-cli XADD plays '*' player ann points 3
--   REDIS_URL=redis://localhost tine run examples/connectors/redis.sql --state state
CREATE SOURCE plays (player TEXT, points INT)
  WITH (connector = 'redis', url = '${env:REDIS_URL}', stream = 'plays');

CREATE SINK scores AS
  SELECT player, sum(points) AS points, count(*) AS plays FROM plays GROUP BY player
  WITH (connector = 'redis', url = '${env:REDIS_URL}', prefix = 'score:');

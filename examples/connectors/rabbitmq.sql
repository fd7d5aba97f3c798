-- Passes the large orders of one queue on to another. Both queues must exist.
--   AMQP_URL=amqp://guest:guest@localhost tine run examples/connectors/rabbitmq.sql --state state
CREATE SOURCE orders (id BIGINT, customer TEXT, amount INT)
  WITH (connector = 'rabbitmq', url = '${env:AMQP_URL}', queue = 'orders', format = 'json');

CREATE SINK large_orders AS
  SELECT * FROM orders WHERE amount >= 100
  WITH (connector = 'rabbitmq', url = '${env:AMQP_URL}', queue = 'large_orders');

-- Orders come from one Kafka topic, and each customer's running total is kept in another, exactly once.
--   tine run examples/connectors/kafka.sql --state state -p brokers=localhost:9092
--   echo '{"customer": "north", "amount": 5}' | kcat -b localhost:9092 -t orders -P

CREATE SOURCE orders (customer TEXT NOT NULL, amount BIGINT)
  WITH (connector = 'kafka', brokers = '${brokers:-localhost:9092}', topic = 'orders');

CREATE SINK spending AS
  SELECT customer, count(*) AS orders, sum(amount) AS spent FROM orders GROUP BY customer
  WITH (connector = 'upsert-kafka', brokers = '${brokers:-localhost:9092}', topic = 'spending');

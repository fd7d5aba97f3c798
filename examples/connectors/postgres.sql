-- Keeps the table `spending` equal to a query on the table `orders`. The server needs wal_level = logical.
--   PG_URL=postgres://user:password@localhost/shop tine run examples/connectors/postgres.sql --state state
CREATE TABLE orders (id INT PRIMARY KEY, customer TEXT, amount DECIMAL(10, 2))
  WITH (connector = 'postgres', url = '${env:PG_URL}');

CREATE SINK spending AS
  SELECT customer, count(*) AS orders, sum(amount) AS amount FROM orders GROUP BY customer
  WITH (connector = 'postgres', url = '${env:PG_URL}');

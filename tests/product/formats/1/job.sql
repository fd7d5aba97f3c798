CREATE TABLE shops (shop TEXT PRIMARY KEY, city TEXT);
CREATE TABLE sales (id INT PRIMARY KEY, shop TEXT, amount DECIMAL(8, 2), sold TIMESTAMP);

CREATE MATERIALIZED VIEW totals AS
  SELECT shop, city, count(*) AS n, sum(amount) AS amount, max(amount) AS largest
  FROM sales LEFT JOIN shops USING (shop) GROUP BY shop, city;

CREATE MATERIALIZED VIEW latest AS
  SELECT id FROM sales QUALIFY row_number() OVER (PARTITION BY shop ORDER BY sold DESC) = 1;

CREATE DRPC total(name TEXT) AS SELECT amount FROM totals WHERE shop = $name;

INSERT INTO shops VALUES ('north', 'Oslo');
INSERT INTO sales VALUES
  (1, 'north', 9.00, TIMESTAMP '2020-01-01 00:50:00'),
  (2, 'north', 2.50, TIMESTAMP '2020-01-01 00:10:00'),
  (3, 'south', 4.00, TIMESTAMP '2020-01-01 00:20:00');

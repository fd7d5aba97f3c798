-- Makes up a thousand orders in five shops, and totals them.
--   tine run examples/connectors/datagen.sql
CREATE SOURCE orders (id BIGINT, shop INT, amount DECIMAL(6, 2), ts TIMESTAMP) WITH (
  connector = 'datagen',
  'fields.id.kind' = 'sequence', 'fields.id.start' = 1, 'fields.id.end' = 1000,
  'fields.shop.min' = 1, 'fields.shop.max' = 5,
  'fields.amount.min' = 1, 'fields.amount.max' = 200
);

SELECT shop, count(*) AS orders, sum(amount) AS total FROM orders GROUP BY shop ORDER BY shop;

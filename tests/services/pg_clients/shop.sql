CREATE TABLE items (shop INT, id BIGINT, name TEXT NOT NULL DEFAULT 'new', price DECIMAL(8, 2), PRIMARY KEY (id, shop));
CREATE TABLE events (at TIMESTAMP, tags TEXT[]);
CREATE INDEX by_name ON items (name);
CREATE SOURCE clicks (url TEXT) WITH (connector = 'http');
CREATE MATERIALIZED VIEW stock AS SELECT count(*) AS n FROM items;
CREATE VIEW cheap AS SELECT name FROM items WHERE price < 1;
CREATE DRPC price_of(wanted BIGINT) AS SELECT price FROM items WHERE id = $wanted;
INSERT INTO items VALUES (1, 1, 'pen', 0.5);

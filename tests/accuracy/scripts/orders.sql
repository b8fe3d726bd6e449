CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, item TEXT, price REAL);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 60000)
INSERT INTO orders SELECT i, i * 7919 % 5003, printf('item %d', i * 31 % 997), i % 89 * 1.5 FROM n;
CREATE INDEX by_customer ON orders (customer);
SELECT item, sum(price) FROM orders GROUP BY item ORDER BY 2 DESC LIMIT 3;
SELECT count(*) FROM orders a JOIN orders b USING (customer) WHERE a.id < 20000 AND a.price < b.price;

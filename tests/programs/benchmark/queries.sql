-- Fills a table with pseudo-random rows, indexes it, and runs grouping, join and text queries.
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, amount REAL, note TEXT);
WITH RECURSIVE rows(n, x) AS (
    SELECT 1, 12345 UNION ALL SELECT n + 1, (x * 1103515245 + 12345) % 2147483648 FROM rows WHERE n < 90000
)
INSERT INTO orders SELECT n, x / 256 % 5000, x % 10000 / 100.0, printf('note %x', x) FROM rows;
CREATE INDEX by_customer ON orders(customer);
SELECT customer, count(*), round(sum(amount)) FROM orders GROUP BY customer ORDER BY 3 DESC, 1 LIMIT 3;
SELECT count(*) FROM orders a JOIN orders b USING (customer) WHERE a.id < 15000 AND a.amount > b.amount;
SELECT count(*) FROM orders WHERE note LIKE '%abc%';
UPDATE orders SET amount = amount * 2 WHERE customer % 3 = 0;
SELECT note FROM orders ORDER BY note LIMIT 1 OFFSET 40000;

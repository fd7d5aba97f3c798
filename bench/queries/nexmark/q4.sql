-- The average winning price in each category.
SELECT category, @avg(winning_price) AS average_price
FROM (
  SELECT a.category, max(b.price) AS winning_price
  FROM auction AS a JOIN bid AS b ON a.id = b.auction
  WHERE b.date_time BETWEEN a.date_time AND a.expires
  GROUP BY a.id, a.category
) AS winners
GROUP BY category

-- Bids and prices by auction and day.
SELECT auction, @day(date_time) AS bid_day,
  @bid_bands(),
  min(price) AS min_price, max(price) AS max_price, @avg(price) AS average_price, sum(price) AS total_price
FROM bid
GROUP BY auction, @day(date_time)

-- The highest bids of each window.
SELECT b.auction, b.price, b.bidder, b.date_time, b.extra
FROM bid AS b
JOIN (SELECT max(price) AS price, window_end FROM @tumble(bid, date_time) GROUP BY window_start, window_end) AS m
  ON b.price = m.price
WHERE b.date_time BETWEEN m.window_end - INTERVAL '10' SECOND AND m.window_end

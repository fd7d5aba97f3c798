-- The auctions with the most bids in each sliding window.
WITH counts AS (
  SELECT auction, count(*) AS bids, window_start, window_end
  FROM @hop(bid, date_time)
  GROUP BY auction, window_start, window_end
)
SELECT c.auction, c.bids
FROM counts AS c
JOIN (SELECT max(bids) AS bids, window_start, window_end FROM counts GROUP BY window_start, window_end) AS m
  ON c.window_start = m.window_start AND c.window_end = m.window_end AND c.bids >= m.bids

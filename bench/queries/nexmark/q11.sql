-- Bids in each session of each bidder.
SELECT bidder, count(*) AS bids, window_start, window_end
FROM @session(bid, date_time, bidder)
GROUP BY bidder, window_start, window_end

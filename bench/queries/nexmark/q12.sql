-- Bids by each bidder in each window of processing time.
SELECT bidder, count(*) AS bids, window_start, window_end
FROM @tumble(bid, arrival)
GROUP BY bidder, window_start, window_end

-- Bids, bidders and auctions by day and price band.
SELECT @day(date_time) AS bid_day,
  @bid_bands(),
  @distinct_bands(bidder),
  @distinct_bands(auction)
FROM bid
GROUP BY @day(date_time)

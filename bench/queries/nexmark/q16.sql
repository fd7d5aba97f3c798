-- Bids, bidders and auctions by channel, day and price band.
SELECT channel, @day(date_time) AS bid_day, max(@minute(date_time)) AS last_minute,
  @bid_bands(),
  @distinct_bands(bidder),
  @distinct_bands(auction)
FROM bid
GROUP BY channel, @day(date_time)

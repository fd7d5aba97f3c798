-- The ten highest bids on each auction. `extra` is random text, so it breaks any tie.
SELECT auction, bidder, price, channel, url, date_time, extra, place
FROM (
  SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC, extra) AS place FROM bid
) AS ranked
WHERE place <= 10

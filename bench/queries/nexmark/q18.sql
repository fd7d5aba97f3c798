-- Each bidder's latest bid on each auction. `extra` is random text, so it breaks any tie.
SELECT auction, bidder, price, channel, url, date_time, extra
FROM (
  SELECT *, row_number() OVER (PARTITION BY bidder, auction ORDER BY date_time DESC, extra) AS place FROM bid
) AS ranked
WHERE place <= 1

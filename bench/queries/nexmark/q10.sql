-- Bids with the columns that would partition a file sink. No engine writes the files here.
SELECT auction, bidder, price, date_time, extra, @day(date_time) AS bid_day, @minute(date_time) AS bid_minute
FROM bid

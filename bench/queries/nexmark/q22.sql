-- The three folders in each bid's URL.
SELECT auction, bidder, price, channel,
  @path_part(url, 4) AS dir1, @path_part(url, 5) AS dir2, @path_part(url, 6) AS dir3
FROM bid

-- Look each bid up in a static table.
SELECT b.auction, b.bidder, b.price, b.date_time, s.label
FROM bid AS b JOIN side_input @as_of(b.arrival) AS s ON b.auction % 10000 = s.id

"""How to run a query on Tine and on each peer."""

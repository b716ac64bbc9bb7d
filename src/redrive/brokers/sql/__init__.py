"""A broker made of database tables. `sqlite/` and `postgres/` hold only what differs between the two."""

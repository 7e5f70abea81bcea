"""Step one of reading data: from a folder, a table or shards to one manifest. `source` is the way in."""

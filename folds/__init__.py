"""From users' files to one table with a fold column: layouts, tables, decoding, duplicates and splits."""

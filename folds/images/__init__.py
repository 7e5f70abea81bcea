"""From files to pixels: the one decoder, the scan of a whole set, and the threads that do that work."""

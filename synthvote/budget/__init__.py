"""`run --budget`: the clock, members cut to fit it, and upgrades chosen by out-of-fold scores."""

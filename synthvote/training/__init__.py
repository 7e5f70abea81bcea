"""From a request to trained folds in the run folder."""

"""Stages that look at a data set and run no model: the audit, equalising, a matched copy, reserving a test set."""

"""From rows and their groups to folds."""

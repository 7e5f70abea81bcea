"""Logits in, decisions out, on arrays: the soft vote, its temperatures and its Optuna tuning."""

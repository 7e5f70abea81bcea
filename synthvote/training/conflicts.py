"""What must be the same for more work to join a run, and words for what is not."""

import pandas as pd

from folds.messages import some
from synthvote.recipe import as_tables, resolved_members
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder
from synthvote.settings import RecipeTable, ResolvedRecipe

# All members of a run share these, or their out-of-fold logits would not line up.
FIXED_KEYS = ("folds", "seed", "validation", "validation_views", "split", "shortcuts", "unknown")


def refuse_other_data(run: RunFolder, rows: pd.DataFrame, old: RunRecord, new: RunRecord) -> None:
    """The same pixels and labels in the same order are the same data, whatever their place and names."""
    before, now = old.data.fingerprint, new.data.fingerprint
    changed = [part for part in before if now[part] != before[part]]
    if old.classes != new.classes:
        changed.append("classes")
    if old.data.hints.group != new.data.hints.group and "groups" not in before:
        changed.append("groups")
    if changed:
        found = "; ".join(_differences(run.folds(old).set_index("id"), rows.set_index("id")))
        found = found or f"the {' and '.join(changed)} differ"
        raise ValueError(f"{run.path} was trained on other data: {found}; use another --run")


def refuse_other_settings(
    run: RunFolder, old: ResolvedRecipe, new: ResolvedRecipe, members: list[str], remedy: str
) -> None:
    if changes := _changes({key: getattr(old, key) for key in FIXED_KEYS}, dict(new)):
        raise ValueError(f"{run.path} has {changes}; use another --run")
    before, now = (as_tables(resolved_members(recipe)) for recipe in (old, new))
    for name in members:
        if changes := _changes(before[name], now[name]):
            raise ValueError(f"member {name!r} of {run.path} has {changes}; {remedy}")


def _differences(old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    both = old.index.intersection(new.index)
    found = {"images are gone": old.index.difference(both), "images are new": new.index.difference(both)}
    for column, word in [("digest", "pixels"), ("label", "labels"), ("generator", "generators")]:
        found[f"{word} differ"] = both[(old.loc[both, column] != new.loc[both, column]).to_numpy()]
    return [f"{what} ({len(ids):,}: {some(ids, 3)})" for what, ids in found.items() if len(ids)]


def _changes(old: RecipeTable, new: RecipeTable) -> str:
    return "; ".join(
        _changes(value, new[key]) if isinstance(value, dict) else f"{key} = {value}, not {new[key]}"
        for key, value in old.items()
        if value != new[key]
    )

"""Recipes: typed TOML, in layers. A later layer changes only the keys that it names."""

import difflib
import itertools
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

from pydantic import Field, ValidationError
from pydantic_core import to_jsonable_python

from augment.simulator import Simulator
from augment.views import View
from folds.tables import read_toml
from models.backbones import FAMILIES, check_name, family
from models.encoders import ENCODERS
from models.members import member_class
from models.settings import DERIVED_KEYS, MemberSettings, ResolvedMember
from models.sources import short_name
from submissions.metrics import find_metric
from synthvote.settings import MemberName, RecipeTable, ResolvedRecipe, RunSettings

BUILT_IN = Path(__file__).parent / "recipes"


class Recipe(RunSettings):
    members: dict[MemberName, MemberSettings] = Field(min_length=1)


def resolved_members(recipe: ResolvedRecipe) -> dict[str, ResolvedMember]:
    """A run's. Keys that are newer than the run get their defaults."""
    return {name: ResolvedMember.model_validate(table) for name, table in recipe.members.items()}


def as_tables(members: Mapping[str, ResolvedMember]) -> dict[str, RecipeTable]:
    return {name: settings.model_dump(mode="json") for name, settings in members.items()}


def read_recipe(name_or_file: str, seen: tuple[Path, ...] = ()) -> RecipeTable:
    """A file builds on its `base`; without one, on `default` unless it has members with backbones of its own."""
    names = sorted(file.stem for file in BUILT_IN.glob("*.toml"))
    file = BUILT_IN / f"{name_or_file}.toml" if name_or_file in names else Path(name_or_file)
    if seen and name_or_file not in names:
        file = seen[-1].parent / file
    if not file.is_file():
        raise ValueError(f"no recipe {name_or_file!r}; give a TOML file or one of {', '.join(names)}")
    if file.resolve() in seen:
        raise ValueError(f"{file} is its own base")
    layer = read_toml(file)
    members = _tables(layer, "members", file).values()
    base = layer.pop("base", None if members and all("backbone" in member for member in members) else "default")
    combined = overlay(read_recipe(str(base), (*seen, file.resolve())) if base else {}, layer, file)
    check_recipe(combined, file)
    return combined


def first_member(name_or_file: str) -> MemberSettings:
    return next(iter(check_recipe(read_recipe(name_or_file), name_or_file).members.values()))


def revise(
    kept: RecipeTable, recipe: str | None, assigned: RecipeTable, backbones: list[str]
) -> tuple[RecipeTable, list[str]]:
    """A run's recipe with one command's flags worked in, and the members that the command is about.

    With `backbones`, member keys in `assigned` reach only those members: not the others, nor any that join later.
    """
    base = read_recipe(recipe) if recipe else kept
    base = _run_keys(kept) | base
    changed = overlay(base, assigned, "--set")
    check_recipe(changed, "--set")
    picked, changed = pick_members(changed, backbones or list(changed["members"]))
    touched = [*picked, *assigned.get("members", {})]
    members = base["members"] | kept["members"]
    members |= {name: changed["members"][name] for name in touched}
    if backbones:
        changed["upgrades"] = _merge(base.get("upgrades", {}), assigned.get("upgrades", {}))
    return _run_keys(changed) | _member_keys(base if backbones else changed) | {"members": members}, picked


def read_assignments(assignments: list[str]) -> RecipeTable:
    """`--set key=value`: the value is TOML if it reads as TOML, and text otherwise."""
    layer: RecipeTable = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise ValueError(f"--set {assignment}: expected key=value")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        layer = _merge(layer, as_table({key: value}))
    return layer


def as_table(settings: Mapping[str, object]) -> RecipeTable:
    """From keys that may be dotted, as in `members.vit.depth`, and values as TOML would give them."""
    layer: RecipeTable = {}
    for key, value in settings.items():
        *tables, last = key.split(".")
        entry: RecipeTable = {last: as_table(value) if isinstance(value, Mapping) else to_jsonable_python(value)}
        for table in reversed(tables):
            entry = {table: entry}
        layer = _merge(layer, entry)
    return layer


def overlay(base: RecipeTable, layer: RecipeTable, source: object) -> RecipeTable:
    """A member key at the top of `layer` goes to every member, unless `layer` gives that member its own."""
    shared = _member_keys(layer)
    members = {name: _merge(member, shared) for name, member in base.get("members", {}).items()}
    combined = _merge(base, layer)
    for name, own in _tables(layer, "members", source).items():
        if members and name not in members and "backbone" not in own:
            raise ValueError(f"{source}: no member {name!r} among {', '.join(members)}; a new one needs a backbone")
        members[name] = _merge(members.get(name, _member_keys(combined)), own)
    upgrades = {name: _merge(upgrade, shared) for name, upgrade in base.get("upgrades", {}).items()}
    return combined | {"members": members, "upgrades": _merge(upgrades, _tables(layer, "upgrades", source))}


def upgrade_layer(layer: RecipeTable, name: str) -> RecipeTable:
    """A member's keys; an upgrade's are a diff over the member or the earlier upgrade that it comes `after`."""
    if name in layer["members"]:
        return layer["members"][name]
    upgrade, names = dict(layer["upgrades"][name]), list(layer["upgrades"])
    if (parent := upgrade.pop("after", None)) not in [*layer["members"], *names[: names.index(name)]]:
        raise ValueError(f"upgrades.{name}.after must name a member or an earlier upgrade")
    merged = _merge(upgrade_layer(layer, parent), upgrade)
    if upgrade.get("trainable"):  # a kind that was set for the frozen members is not for this one
        merged.pop("kind", None)
    return merged


def check_recipe(layer: RecipeTable, source: object) -> Recipe:
    try:
        recipe = Recipe(**{key: value for key, value in layer.items() if key not in MemberSettings.model_fields})
        find_metric(recipe.metric)
        upgraded = Recipe.model_validate(
            {"members": {n: upgrade_layer(layer, n) for n in [*recipe.members, *recipe.upgrades]}}
        )
        for member in upgraded.members.values():
            check_name(member.backbone)
            check_name(member.smaller_backbone or member.backbone)
            member_class(member)
            if derived := member.model_fields_set.intersection(DERIVED_KEYS):
                raise ValueError(f"unknown recipe key {min(derived)!r}; see docs/recipes.md")
    except ValidationError as error:
        raise ValueError(f"{source}: {_explain(error)}") from None
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    return recipe


def pick_members(layer: RecipeTable, backbones: list[str]) -> tuple[list[str], RecipeTable]:
    """The members that `--backbone` names, by name, timm name or family. An encoder or backbone joins the recipe."""
    members, picked = dict(layer["members"]), []
    for wanted in backbones:
        found = [wanted] if wanted in members else []
        found = found or [name for name, member in members.items() if _is(member.get("backbone", ""), wanted)]
        if not found and wanted.lower() in FAMILIES:
            raise ValueError(f"--backbone {wanted}: none of the members {', '.join(members)} is of that family")
        if not found and wanted in ENCODERS:
            found = [wanted]
            members[wanted] = ENCODERS[wanted] | _member_keys(layer)
        if not found:
            check_name(wanted)
            found = [_new_name(wanted, members)]
            members.setdefault(found[0], _member_keys(layer) | {"backbone": wanted})
        picked += found
    return list(dict.fromkeys(picked)), layer | {"members": members}


def _new_name(backbone: str, members: dict[str, RecipeTable]) -> str:
    """Two folders or repositories may end in the same name."""
    stem = re.sub(r"\W", "_", short_name(backbone))
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in members)


def _is(backbone: str, wanted: str) -> bool:
    return wanted in (backbone, backbone.split(".")[0]) or wanted.lower() == family(backbone)


def _explain(error: ValidationError) -> str:
    problems = error.errors()
    first = next((problem for problem in problems if problem["type"] == "extra_forbidden"), problems[0])
    keys = [*Recipe.model_fields, *MemberSettings.model_fields, *Simulator.model_fields, *View.model_fields]
    if first["type"] == "extra_forbidden":
        close = difflib.get_close_matches(str(first["loc"][-1]), keys, 1)
        hint = f"did you mean {close[0]!r}?" if close and close[0] != first["loc"][-1] else "see docs/recipes.md"
        return f"unknown recipe key {'.'.join(map(str, first['loc']))!r}; {hint}"
    place = first["loc"]
    while len(place) > 1 and place[-1] not in keys and place[:-1] != ("members",):  # pydantic adds the branch it tried
        place = place[:-1]
    reasons = [problem["msg"] for problem in problems if problem["loc"][: len(place)] == place]
    reason = " or ".join(re.sub(r"^(Input |Value error, )", "", text) for text in reasons)
    return f"{'.'.join(map(str, place))}: {reason}" + (
        "" if isinstance(first["input"], dict) else f", not {first['input']!r}"
    )


def _tables(layer: RecipeTable, key: str, source: object) -> dict[str, RecipeTable]:
    tables = layer.get(key, {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise ValueError(f"{source}: each {key.removesuffix('s')} is a table of keys, as in [{key}.NAME]")
    return tables


def _run_keys(layer: RecipeTable) -> RecipeTable:
    return {key: value for key, value in layer.items() if key in Recipe.model_fields and key != "members"}


def _member_keys(layer: RecipeTable) -> RecipeTable:
    return {key: value for key, value in layer.items() if key in MemberSettings.model_fields}


def _merge(base: RecipeTable, layer: RecipeTable) -> RecipeTable:
    def both_tables(key: str) -> bool:
        return isinstance(base.get(key), dict) and isinstance(layer[key], dict)

    if "backbone" in layer:  # a budget must not swap the backbone that was chosen over the base's
        base = {key: value for key, value in base.items() if key != "smaller_backbone"}
    return base | {key: _merge(base[key], layer[key]) if both_tables(key) else layer[key] for key in layer}

"""The recipe that a run began with, so that its command goes on meaning the same run.

Shipped recipes change from release to release. A run therefore stores its recipe's values, and
takes those, and not today's, when the same command resumes it.
"""

import json
from pathlib import Path

from tftrain.config import Flat, flatten, load_recipe, resolve
from tftrain.config.key import as_typed
from tftrain.config.recipes import shipped_name, shipped_recipes
from tftrain.console import log
from tftrain.rundir.run import RunDir, StoredRecipe

# The first release did not record a run's recipe. This file holds its recipes, and never changes.
_UNRECORDED_RECIPES = Path(__file__).with_name("unrecorded_recipes.json")

NOT_SHIPPED = StoredRecipe(name="", values={})


def recipe_for(run: RunDir, requested: str) -> tuple[Flat, StoredRecipe]:
    """Returns the values that `--config=REQUESTED` stands for in a run, and what to store of them.

    The run need not exist. Only a shipped recipe is held still: a change to a user's own file is
    meant, and the trainer reviews it like any other change.
    """
    name = shipped_name(requested)
    if name is None:
        return load_recipe(requested), NOT_SHIPPED
    stored = _stored_recipe(run, name)
    if stored is None:
        values = load_recipe(requested)
        return values, StoredRecipe(name, values)
    _report_changes(stored)
    return stored.values, stored


def _stored_recipe(run: RunDir, name: str) -> StoredRecipe | None:
    """Returns the recipe of this name as it was when the run began, if the run began with it."""
    if not run.exists():
        return None
    recorded = run.read().recipe
    if recorded is not None:
        return recorded if recorded.name == name else None
    released = json.loads(_UNRECORDED_RECIPES.read_text(encoding="utf-8"))
    if name not in released:
        return None
    return StoredRecipe(name, flatten(released[name]))


def _report_changes(stored: StoredRecipe) -> None:
    if stored.name not in shipped_recipes():
        log.info(f"The recipe {stored.name} is no longer shipped. This run keeps its own copy.")
        return
    # Both go through the defaults, so that a key that has been added since is no change.
    stored_values = flatten(resolve(stored.values))
    shipped_values = flatten(resolve(load_recipe(stored.name)))
    changes = []
    for key, value in sorted(stored_values.items()):
        shipped = shipped_values.get(key)
        if value != shipped:
            changes.append(f"\n  {key}={as_typed(value)} (the recipe now has {as_typed(shipped)})")
    if changes:
        log.info(
            f"The recipe {stored.name} has changed since this run began. The run keeps the values "
            f"that it stored, unless a --config.KEY flag overrides them:{''.join(changes)}"
        )

"""What to say about a table in which no predictions were recognised."""

import re
import shlex

import numpy as np

from calibthesis.files._wording import listed
from calibthesis.files.layouts import Point, Roles
from calibthesis.files.layouts.quantiles import interval_ends
from calibthesis.files.tables import Table


def unrecognised(
    table: Table, names: list[str], families: list[Roles], target: str, alone: bool
) -> str:
    """Returns the message. ``families`` has the roles for the target, and then for each model."""
    remedy = _remedy(table, names, families, target, alone)
    return f"it has no predictions of {target!r} that can be recognised; {remedy}"


def _remedy(table: Table, names: list[str], families: list[Roles], target: str, alone: bool) -> str:
    """The advice that could help with a table of this shape."""
    roles, observed = families[0], table.find(target)
    for family in families:
        if ends := interval_ends(family):
            return f"if {listed(ends)} bound an interval, state its coverage, as in --coverage 0.8"
    numeric = [n for n in names if n not in table.unnamed and table.kind(n) == "numbers"]
    shares = [name for name in numeric if table.holds_proportions(name)]
    labels = table.labels(observed) if observed else np.arange(len(table))
    binary = len(set(labels) - {None, "0.5"}) == 2 < len(table)
    if (binary and shares) or (numeric and observed and table.kind(observed) == "text"):
        return f"name those of its classes with --probabilities, from {listed(shares or numeric)}"
    if len(odd := [n for role, n in roles if re.fullmatch(r"p\d+", role) and n in shares]) > 1:
        return (
            f"{listed(odd)} lie between 0 and 1, like probabilities of thresholds; if they are "
            "quantiles, state their levels with --quantiles COL=LEVEL"
        )
    if len(table) > 3 and len(names) > 1 and np.mean(labels[1:] == labels[:-1]) >= 0.5:
        return (
            "if it has a row for each level or draw, pass --value-column, with --level-column or "
            "--draw-column"
        )
    points = [name for role, name in roles if re.fullmatch(Point.pattern, role) and name in numeric]
    if points or len(numeric) == 1:
        name = [*points, *numeric][0]
        return (
            f"if {name!r} holds plain predictions, audit takes them with --point "
            f"{shlex.quote(name)}, and its --recalibrate turns them into quantiles"
        )
    own = "" if alone else f"{target}_"
    return (
        f"name the columns like {own}q0.05 and {own}q0.95, {own}mean and {own}std, or "
        f"{own}sample_1 and {own}sample_2, or pass --quantiles, --samples, --mean and --std, "
        "or for plain predictions --point"
    )

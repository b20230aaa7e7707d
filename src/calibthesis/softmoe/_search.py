"""The rules among which a pruner searches, each with its thresholds in testing order."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from calibthesis._checks import as_count
from calibthesis.softmoe._cascade import PrunedOutput, cascade_stop, margin
from calibthesis.softmoe._layer import Part
from calibthesis.softmoe._selection import Select, keep_mass, keep_top

# Thresholds are fixed before any data is seen, and ordered from the most conservative down.
MARGINS = (*np.geomspace(1e3, 1e-3, 601).tolist(), 0.0)
MASSES = (0.9999, 0.999, 0.995, *(np.arange(99, 0, -1) / 100).tolist())
FEW_MASSES = (0.99, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)


class Search(NamedTuple):
    """A rule, and its thresholds in testing order. The last of ``steps`` stands for "all"."""

    rule: str
    steps: list[int]
    thresholds: tuple[float, ...]


def searches_for(rule: str, total: int, first_k: int | None, of: Part) -> list[Search]:
    """Returns the searches that a rule calls for, the most promising first."""
    steps = cascade_steps(total, first_k, of)
    if rule != "auto":
        grids = {"cascade": MARGINS, "mass": MASSES, "constant": tuple(range(total, 0, -1))}
        return [Search(rule, steps, grids[rule])]
    # Each threshold of these costs a pass over the inputs, so their grids are coarse.
    counts = sorted({max(total * k // 32, 1) for k in (24, 20, 16, 12, 8, 6, 4, 3, 2, 1)})
    firsts = [steps[0]] if first_k else [max(total // k, 1) for k in (4, 8, 2, 16)]
    return [
        *(Search("cascade", _short_cascade(k, total), MARGINS) for k in dict.fromkeys(firsts)),
        Search("constant", [total], (total, *counts[::-1])),
        Search("mass", [total], FEW_MASSES),
    ]


def cascade_steps(total: int, first_k: int | None = None, of: Part = "experts") -> list[int]:
    """Returns the number to keep in each pass, doubling from ``first_k`` up to ``total``."""
    steps = [max(total // 16, 1) if first_k is None else as_count(first_k, "first_k")]
    if steps[0] > total:
        raise ValueError(f"first_k is {first_k}, but there are {total} {of}")
    while steps[-1] < total:
        steps.append(min(2 * steps[-1], total))
    return steps


def _short_cascade(first: int, total: int) -> list[int]:
    return sorted({first, 4 * first if 16 * first <= total else total, total})


def rules_of_passes(rule: str, steps: list[int], threshold: Any) -> list[Select | None]:
    """Returns the rule of each pass. The last step keeps all, even of a longer input than seen."""
    if threshold is None:
        return [None]
    if rule == "mass":
        return [keep_mass(threshold)]
    counts = steps if rule == "cascade" else [int(threshold)]
    return [None if k == steps[-1] else keep_top(k) for k in counts]


def answers(
    search: Search, logits_at: Callable[[int], Tensor], run: Callable[[list], PrunedOutput]
) -> Iterator[tuple[float, Tensor]]:
    """Yields each threshold in testing order, with the classes that are predicted under it."""
    if search.rule == "cascade":
        logits = torch.stack([logits_at(k) for k in search.steps], 1)
        margins, classes = margin(logits), logits.argmax(2)
    for threshold in search.thresholds:
        if search.rule == "cascade":
            yield threshold, classes.gather(1, cascade_stop(margins, threshold))[:, 0]
        elif search.rule == "mass":
            yield threshold, run([keep_mass(threshold)]).logits.argmax(1)
        else:
            yield threshold, logits_at(int(threshold)).argmax(1)

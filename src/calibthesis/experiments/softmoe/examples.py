"""Single test inputs, with the tokens and experts that pruning keeps of each."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from torch import nn

from calibthesis.experiments.shared.trials import Run
from calibthesis.experiments.softmoe.digits import Digits
from calibthesis.experiments.softmoe.reviews import Reviews
from calibthesis.experiments.softmoe.study import trained
from calibthesis.experiments.softmoe.task import SOFT_MOE, Rows, Task, classify
from calibthesis.softmoe import keep_top, routing_weights
from calibthesis.softmoe._cascade import margin

FIRST_PASS_ROWS = 3000


@torch.no_grad()
def examples(
    run: Run, tasks: Mapping[str, Task], seed: int, device: str
) -> dict[str, pd.DataFrame]:
    """Tables of the first task's digits and the last task's reviews, taken as they come."""
    with torch.enable_grad():
        models = [found[SOFT_MOE] for found in trained(run, tasks, seed, device).values()]
    digits, *_, reviews = tasks.values()
    assert isinstance(digits, Digits)
    assert isinstance(reviews, Reviews)
    split = digits.split(seed)
    return {
        "first_pass": first_pass(digits, models[0], split.calibration[:FIRST_PASS_ROWS]),
        "pictures": kept_experts(digits, models[0], split.test[:4]),
        "answers": answers(digits, models[0], split.test[:500]),
        "sentences": kept_tokens(reviews, models[-1], reviews.split(seed).test[:3]),
    }


def first_pass(task: Digits, model: nn.Module, rows: Rows) -> pd.DataFrame:
    """Each input's margin with the fewest experts, and whether its answer is changed."""
    x = task.prepare(rows.raw)
    logits = classify(model, x, keep_top(task.kept[0]))
    changed = logits.argmax(1) != model(x).argmax(1)
    return pd.DataFrame(
        {"margin": margin(logits).double().round(decimals=2), "changed": changed.int()}
    )


def kept_experts(task: Digits, model: nn.Module, rows: Rows) -> pd.DataFrame:
    """A row for each kept expert of each digit: its share, its column of D, and the pixels."""
    dispatch, combine = routing_weights(model, task.prepare(rows.raw))
    shares = combine.mean(1)
    return pd.DataFrame(
        {
            "example": i,
            "expert": j,
            "share": round(float(shares[i, j]), 3),
            "dispatch": " ".join(f"{weight:.3f}" for weight in dispatch[i, :, j]),
            "pixels": " ".join(map(str, rows.raw[i].ravel())),
        }
        for i in range(len(rows))
        for j in np.argsort(-shares[i])[: task.kept[1]]
    )


def answers(task: Digits, model: nn.Module, rows: Rows) -> pd.DataFrame:
    """The probabilities as experts are added, for the first digit that one expert would change."""
    x = task.prepare(rows.raw)
    changed = classify(model, x, keep_top(1)).argmax(1) != model(x).argmax(1)
    i = int(changed.int().argmax())
    return pd.DataFrame(
        {"label": rows.y[i], "kept": k, "digit": digit, "probability": round(float(p), 3)}
        for k in 2 ** np.arange(task.experts.bit_length())
        for digit, p in enumerate(classify(model, x[[i]], keep_top(int(k))).softmax(1)[0])
    )


def kept_tokens(task: Reviews, model: nn.Module, rows: Rows) -> pd.DataFrame:
    """A row for each token of each review, after the classifier's own."""
    ids, masks = task.prepare(rows.raw), []

    def select(shares: torch.Tensor) -> torch.Tensor:
        masks.append(keep_top(task.kept[1])(shares))
        return masks[0]

    called, tokenizer = classify(model, ids, select).argmax(1), task.encoder.tokenizer()
    return pd.DataFrame(
        {
            "example": i,
            "label": rows.y[i],
            "answer": int(called[i]),
            "token": f"'{tokenizer.convert_ids_to_tokens(int(ids[i, j]))}'",  # or "null" is missing
            "kept": int(masks[0][i, j]),
        }
        for i in range(len(rows))
        for j in range(1, task.tokens - 1)
    )

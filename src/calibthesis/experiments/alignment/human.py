"""Tunes adapters on human preferences. No text, some of which is offensive, is returned."""

from functools import partial

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis._training.device import resolve_device
from calibthesis.data.pretrained import Pretrained
from calibthesis.experiments.alignment import steering, tuning
from calibthesis.experiments.shared.splits import random_split
from calibthesis.experiments.shared.trials import Run, run_in_chunks
from calibthesis.pipeline.estimates import tidy

PROMPT, RESPONSE, TOP_K = 16, 24, 50  # a prompt keeps its last tokens, and a response its first


def encode_pairs(model: Pretrained, device: str, pairs: pd.DataFrame) -> steering.Responses:
    """The model's states and candidates along each chosen response, and then its rejected one."""
    encode = partial(model.tokenizer(), add_special_tokens=False, verbose=False)
    prompts = [ids[-PROMPT:] for ids in encode(pairs.prompt.repeat(2).tolist())["input_ids"]]
    responses = encode(pairs[["chosen", "rejected"]].to_numpy().ravel().tolist())["input_ids"]
    body = model.language_model(resolve_device(device))
    return steering.teacher_force(body, prompts, responses, RESPONSE, TOP_K).stored()


def agreements(
    run: Run,
    name: str,
    pairs: pd.DataFrame,
    model: Pretrained,
    recipe: tuning.Recipe,
    folds: int,
    seed: int,
) -> pd.DataFrame:
    """How often each method orders test pairs as people did.

    Two fifths of the prompts choose the hyperparameters. Each of the rest is tested once.
    """
    encode = partial(encode_pairs, model, recipe.device)
    pool = steering.gather(model, run_in_chunks(run, "responses", encode, pairs, 32))
    validation, first, *tests = random_split(
        pairs[["prompt"]], [0.2, 0.2, *[0.6 / folds] * folds], seed
    )

    def rows(*parts: Array) -> Array:
        return 2 * np.concatenate(parts) + np.arange(2)[:, None]

    splits = {
        seed + k: tuning.Pairs(rows(first, *tests[:k], *tests[k + 1 :]), rows(validation))
        for k in range(folds)
    }
    splits[seed + folds] = tuning.Pairs(rows(first), rows(validation))
    searched_on = dict.fromkeys(range(seed, seed + folds), seed + folds)
    adapters = tuning.tune(run, pool, splits, searched_on, tuning.METHODS, recipe).adapters
    scores = []
    for k, test in enumerate(map(rows, tests)):
        shares = {m: tuning.agreement(pool, adapters[m, seed + k], test) for m in tuning.METHODS}
        shares["The shorter wins"] = (
            1 - np.sign(np.subtract(*pool.responses.lengths[test])).mean()
        ) / 2
        scores += [(name, method, k, {"agreement": share}) for method, share in shares.items()]
    return tidy(scores)

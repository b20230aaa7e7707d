"""The studies of the chapter on alignment. Each returns tidy rows."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.data.pretrained import Pretrained
from calibthesis.data.text import load_documents, load_sentences
from calibthesis.experiments.alignment import enumerable, objectives, sentiment, steering, tuning
from calibthesis.experiments.alignment.enumerable import LABELS
from calibthesis.experiments.alignment.sentiment import DRAWS, Protocol
from calibthesis.experiments.shared.search import search_table
from calibthesis.experiments.shared.trials import Key, Replicate, Run, run_one
from calibthesis.pipeline.estimates import tidy

TEXT_METHODS = ("Supervised", "Behaviour", "DPO", "Learned")
SHOWN = 4  # prompts whose responses are stored
HELD_OUT = 0.15  # of the prompts for validation, and as many for testing
SENTENCE_SCORES = (
    "Sum of log scores",
    "Sum of Brier scores",
    "Kernel, exact",
    "Kernel, sampled",
    "Mean of log scores",
    "Kernel, first term",
)


class Prepared(NamedTuple):
    protocol: Protocol  # after the supervised stage
    pool: steering.Pool
    ratings: Array
    unseen: Array  # prompts
    checks: dict[str, float]


def sentences(run: Run, worlds: int, count: int, steps: int, seed: int) -> pd.DataFrame:
    """The distance from the target after training on each sentence-level score."""
    trials = {
        Key("listed", name, k): partial(enumerable.fit_sentence_score, name, count, steps, seed + k)
        for name, k in product(SENTENCE_SCORES, range(worlds))
    }
    return tidy((*key, scores) for key, scores in run("sentences", trials).items())


def listed(
    run: Run, worlds: int, count: int, betas: Sequence[float], steps: int, seed: int
) -> dict[str, pd.DataFrame]:
    """Each method's scores at the KL nearest to one nat, and the mean learned mixtures.

    The data set ``all`` has, for each kind of labels, the weight learned for the log score.
    """
    fit = partial(enumerable.preferences, objectives.METHODS, betas, count)
    trials = {
        Replicate(n, k): partial(fit, n, steps, seed + k) for n, k in product(LABELS, range(worlds))
    }
    fits, scores = run("listed preferences", trials), []
    for (labels, k), result in fits.items():
        for method, rows in result["policies"].groupby("method", sort=False):
            rows = rows.sort_values("kl")
            at_one_nat = {
                name: np.interp(1, rows.kl, rows[name]) for name in ("kl", "share", "correlation")
            }
            scores.append((labels, method, k, at_one_nat))
        scores.append(("all", labels, k, {"on_log": result["weights"][0]}))
    mixtures = {n: np.mean([fits[n, k]["weights"] for k in range(worlds)], 0) for n in LABELS}
    return {"listed": tidy(scores), "mixtures": pd.DataFrame(mixtures)}


def prepare(
    run: Run, name: str, protocol: Protocol, counts: Mapping[str, int], seeds: int
) -> Prepared:
    """The fine-tuned reference, its rated responses, and unseen prompts for testing.

    No prompt serves twice. Labeller and judge are checked on sentences that people labelled.
    """
    cuts = np.cumsum([counts["supervised"], counts["pool"], seeds * counts["test"]]).tolist()
    texts = load_documents(name, 3 * cuts[-1]).text.tolist()
    windows = run_one(
        run, "prompts", partial(sentiment.distinct_prefixes, protocol, texts, cuts[-1])
    )
    labelled = load_sentences(counts["checked"])
    trials: dict[str, partial] = {
        "supervised": partial(sentiment.supervised_fine_tune, protocol, windows[: cuts[0]]),
        "labeller": partial(sentiment.labeller_ratings, protocol, labelled.text.tolist()),
        "judge": partial(sentiment.judge_ratings, protocol, labelled.text.tolist()),
    }
    results = run("supervised stage", trials)
    weights, (before, after) = results.pop("supervised")
    checks = {
        rater: np.mean((ratings > 0.5) == labelled.label) for rater, ratings in results.items()
    }
    protocol, prompts = replace(protocol, supervised=weights), windows[:, : protocol.prompt_tokens]
    parts = np.array_split(prompts[cuts[0] : cuts[1]], 2 * math.ceil(counts["pool"] / 400))
    answering = {k: partial(sentiment.respond, protocol, part, k) for k, part in enumerate(parts)}
    responses, ratings = zip(*run("responses", answering).values(), strict=True)
    pool = run_one(run, "pool", partial(steering.gather, protocol.model, responses))
    checks |= {"before": before, "after": after}
    return Prepared(protocol, pool, np.concatenate(ratings), prompts[cuts[1] :], checks)


def pairs(ratings: Array, seed: int) -> tuple[tuning.Pairs, Array]:
    """Training and validation pairs, and test pairs, which are the same for every seed."""
    rows = np.arange(len(ratings)).reshape(-1, DRAWS)
    held = round(HELD_OUT * len(rows))
    rest = generator(seed, "pairs").permutation(rows[held:])

    def ordered(part: Array) -> Array:
        both = part[:, list(combinations(range(DRAWS), 2))].reshape(-1, 2).T
        first, second = ratings[both]
        return np.where(first > second, both, both[::-1])[:, first != second]

    return tuning.Pairs(ordered(rest[held:]), ordered(rest[:held])), ordered(rows[:held])


def steered(
    run: Run,
    name: str,
    models: tuple[Pretrained, Pretrained, Pretrained],
    sampling: Mapping[str, int],
    counts: Mapping[str, int],
    settings: Mapping[str, Any],
    seeds: int,
    seed: int,
    device: str,
) -> dict[str, pd.DataFrame]:
    """Each method's test scores and searches, the checks of :func:`prepare`, and some responses.

    ``models`` are the policy, the labeller and the judge. A seed's policies share random numbers.
    Each seed has a search of its own, so that the spread of the seeds includes the searches' luck.
    """
    options: dict[str, Any] = {**sampling, "device": device}
    text = prepare(run, name, Protocol(*models, **options), counts, seeds)
    splits = {s: pairs(text.ratings, s)[0] for s in range(seed, seed + seeds)}
    recipe = tuning.Recipe(**settings, device=device)
    tuned = tuning.tune(run, text.pool, splits, {s: s for s in splits}, TEXT_METHODS, recipe)
    trials = {}
    for s, prompts in zip(splits, np.split(text.unseen, seeds), strict=True):
        policies = {method: tuned.adapters[method, s] for method in TEXT_METHODS}
        trials[s] = partial(sentiment.evaluate, text.protocol, prompts, policies, s)
    answers, test = run("answers", trials), pairs(text.ratings, seed)[1]
    scores: list[Any] = []
    for k, (s, tables) in enumerate(answers.items()):
        own = test[:, test[0] // DRAWS % seeds == k]  # no two seeds share a test pair
        for method, table in tables.items():
            means = dict(table.mean(numeric_only=True))
            if method is not None:
                means["wins"] = (np.sign(table.reward - tables[None].reward).mean() + 1) / 2
                means["agreement"] = tuning.agreement(text.pool, tuned.adapters[method, s], own)
            scores.append((name, method or "Reference", k, means))
    return {
        "steered": tidy(scores),
        "searches": search_table(tuned.searches, ["Setting", "Method", "Seed"]),
        "checks": pd.DataFrame([text.checks]),
        "responses": first_responses(answers[seed]),
    }


def first_responses(tables: Mapping[str | None, pd.DataFrame]) -> pd.DataFrame:
    """Every policy's responses to the first prompts, in quotes, with control characters escaped."""
    rows = [
        (i + 1, method or "Reference", json.dumps(text, ensure_ascii=False), table.reward[i])
        for method, table in tables.items()
        for i, text in enumerate(table.text[:SHOWN])
    ]
    shown = pd.DataFrame(rows, columns=["Prompt", "Policy", "Text", "Rating"])
    return shown.sort_values("Prompt", kind="stable")

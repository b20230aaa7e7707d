"""The studies of the chapter on alignment. Each returns tidy rows."""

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
from calibthesis.experiments.alignment.sentiment import DRAWS, Protocol
from calibthesis.experiments.shared.search import search_table
from calibthesis.experiments.shared.trials import Key, Replicate, Run, run_one
from calibthesis.pipeline.estimates import tidy

LABELS = {"clean": 0.0, "noisy": 0.2}  # the share that is swapped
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

    The methods ``clean`` and ``noisy`` hold the weight that each world learned for the log score.
    """
    fit = partial(enumerable.preferences, objectives.METHODS, betas, count)
    trials = {
        Replicate(n, k): partial(fit, LABELS[n], steps, seed + k)
        for n, k in product(LABELS, range(worlds))
    }
    fits, scores = run("listed preferences", trials), []
    for (labels, k), result in fits.items():
        for method, rows in result["policies"].groupby("method", sort=False):
            rows = rows.sort_values("kl")
            at_one_nat = {
                name: np.interp(1, rows.kl, rows[name]) for name in ("kl", "share", "correlation")
            }
            scores.append((labels, method, k, at_one_nat))
        scores.append(("both", labels, k, {"on_log": result["weights"][0]}))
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


def pairs(ratings: Array, noise: float, seed: int) -> tuple[tuning.Pairs, Array]:
    """Training and validation pairs, with a share ``noise`` swapped, and clean test pairs."""
    rows, rng = np.arange(len(ratings)).reshape(-1, DRAWS), generator(seed, "pairs")
    held = round(HELD_OUT * len(rows))
    rest = rng.permutation(rows[held:])

    def ordered(part: Array, swapped: float) -> Array:
        both = part[:, list(combinations(range(DRAWS), 2))].reshape(-1, 2).T
        first, second = ratings[both]
        kept = (first > second) != (rng.random(len(first)) < swapped)
        return np.where(kept, both, both[::-1])[:, first != second]

    train, validation = ordered(rest[held:], noise), ordered(rest[:held], noise)
    return tuning.Pairs(train, validation, noise), ordered(rows[:held], 0)


def steered(
    run: Run,
    name: str,
    models: tuple[Pretrained, Pretrained, Pretrained],
    sampling: Mapping[str, int],
    counts: Mapping[str, int],
    settings: Mapping[str, Any],
    seeds: int,
    search_seeds: int,
    seed: int,
    device: str,
) -> dict[str, pd.DataFrame]:
    """Each method's test scores, its searches, and the checks of :func:`prepare`.

    ``models`` are the policy, the labeller and the judge. A seed's policies share random numbers.
    """
    options: dict[str, Any] = {**sampling, "device": device}
    text = prepare(run, name, Protocol(*models, **options), counts, seeds)
    recipe = tuning.Recipe(**settings, device=device)
    test_seeds, tuning_seeds = (
        range(seed, seed + seeds),
        range(seed + 1000, seed + 1000 + search_seeds),
    )
    tuned = {
        labels: tuning.tune(
            run,
            text.pool,
            {s: pairs(text.ratings, noise, s)[0] for s in (*test_seeds, *tuning_seeds)},
            tuning_seeds,
            recipe,
        )
        for labels, noise in LABELS.items()
    }
    trials = {}
    for s, prompts in zip(test_seeds, np.split(text.unseen, seeds), strict=True):
        policies = {(n, m): tuned[n].adapters[m, s] for n, m in product(LABELS, tuning.METHODS)}
        trials[s] = partial(sentiment.evaluate, text.protocol, prompts, policies, s)
    scores: list[Any] = []
    for s, answers in run("answers", trials).items():
        reference, test = answers.pop(None), pairs(text.ratings, 0, s)[1]
        test = test[:, test[0] // DRAWS % seeds == s - seed]  # no two seeds share a test pair
        scores += [(labels, "Reference", s - seed, reference.mean()) for labels in LABELS]
        for (labels, method), table in answers.items():
            wins = (np.sign(table.reward - reference.reward).mean() + 1) / 2
            agreement = tuning.agreement(text.pool, tuned[labels].adapters[method, s], test)
            scores.append(
                (labels, method, s - seed, dict(table.mean(), wins=wins, agreement=agreement))
            )
    searches = {(n, *key): tried for n in tuned for key, tried in tuned[n].searches.items()}
    return {
        "steered": tidy(scores),
        "searches": search_table(searches, ["Labels", "Setting", "Method"]),
        "checks": pd.DataFrame([text.checks]),
    }

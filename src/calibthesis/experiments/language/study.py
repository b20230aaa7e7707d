"""The studies of the chapter on next tokens."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from calibthesis.experiments.language import cost, measures
from calibthesis.experiments.language.corpus import SERIES, Corpus, draw, series_corpus, text_corpus
from calibthesis.experiments.language.methods import (
    CLUSTERS,
    LEARNED,
    LOG,
    PAIR,
    SHORTER,
    Method,
    study_text,
)
from calibthesis.experiments.language.training import Setting, Training
from calibthesis.experiments.shared.search import search
from calibthesis.experiments.shared.trials import Run, run_one
from calibthesis.pipeline.estimates import by_method, cells, tidy
from calibthesis.scoring import ConvexSum, tune_weights

SHOWN_RANKS = range(300, 1100, 100)  # of the tokens whose clusters are listed, by frequency

Settings = Mapping[str, Setting]
Methods = Mapping[str, Method]


@dataclass(frozen=True)
class Protocol:
    """Each seed has training text and test text of its own. Searches use one further seed."""

    seed: int
    seeds: int
    documents: int | None
    held_out: int  # tokens, for validation and for each seed's test

    def validation(self, run: Run, name: str, setting: Setting, device: str) -> Training:
        """The log score's training, on the seed and the validation text that searches use."""
        corpus = self._corpus(run, name, setting)
        return self._trainings(run, corpus, setting, {self.seeds: corpus.validation}, device)[0]

    def tests(self, run: Run, name: str, setting: Setting, device: str) -> list[Training]:
        """The log score's training for each seed."""
        corpus = self._corpus(run, name, setting)
        tests = dict(enumerate(np.array_split(corpus.test, self.seeds)))
        return self._trainings(run, corpus, setting, tests, device)

    def _corpus(self, run: Run, name: str, setting: Setting) -> Corpus:
        tokens = setting.pretrained or setting.vocabulary, setting.context
        read = partial(text_corpus, name, self.documents, *tokens)
        return run_one(
            run,
            "text",
            partial(series_corpus, name, *tokens) if name in SERIES else read,  # type: ignore[arg-type]
        )

    def _trainings(
        self, run: Run, corpus: Corpus, setting: Setting, held_out: Mapping[int, Any], device: str
    ) -> list[Training]:
        size, scored = (
            setting.steps * setting.batch + setting.spare,
            self.held_out // setting.context,
        )
        samples = {
            k: draw(corpus, size, part[:scored], self.seed + k) for k, part in held_out.items()
        }
        known = run("clusters", {k: partial(study_text, sample) for k, sample in samples.items()})
        return [
            Training(setting, samples[k], known[k], PAIR[LOG], setting.rate, device)
            for k in samples
        ]


def tune(
    run: Run, name: str, settings: Settings, methods: Methods, protocol: Protocol, device: str
) -> pd.DataFrame:
    """The validation loss of every run in the searches: of any strength, and then of the rate."""
    bases = {label: protocol.validation(run, name, s, device) for label, s in settings.items()}
    plans = {(s, m): replace(bases[s], method=methods[m]) for s, m in product(settings, methods)}

    def trial(change: Callable[..., Training], key: Any, value: float, _: int) -> partial:
        return partial(_validation_loss, change(plans[key], float(value)))

    starts = {key: plan.method.strength for key, plan in plans.items() if plan.method.searched}
    strengths = search(run, "strengths", partial(trial, _at_strength), starts, [0], factor=4)
    plans |= {key: _at_strength(plans[key], float(s.idxmin())) for key, s in strengths.items()}
    starts = {key: plan.rate for key, plan in plans.items()}
    rates = search(run, "learning rates", partial(trial, _at_rate), starts, [0])
    rows = [
        (*key, parameter, value, loss)
        for parameter, searches in {"strength": strengths, "rate": rates}.items()
        for key, losses in searches.items()
        for value, loss in losses.items()
    ]
    return pd.DataFrame(rows, columns=["setting", "method", "parameter", "value", "loss"])


def compare(
    run: Run,
    names: Sequence[str],
    settings: Settings,
    methods: Methods,
    searches: pd.DataFrame,
    protocol: Protocol,
    device: str,
) -> pd.DataFrame:
    """Each method's test scores in each setting, at the values that validated best."""
    trials = {
        (name, label, method, k): partial(
            _test_results, name, _tuned(base, methods[method], searches, label, method)
        )
        for name, label in product(names, settings)
        for k, base in enumerate(protocol.tests(run, name, settings[label], device))
        for method in methods
    }
    results = run("training", trials).items()
    rows = [
        tidy([(name, m, k, scores)]).assign(setting=s) for (name, s, m, k), (scores, _) in results
    ]
    return pd.concat(rows, ignore_index=True)


def tune_and_compare(
    run: Run,
    title: str,
    names: Sequence[str],
    settings: Settings,
    tuned: Methods,
    others: Methods,
    protocol: Protocol,
    device: str,
) -> dict[str, pd.DataFrame]:
    """Both of those, for each data set apart. The ``others`` have no search of their own."""
    searches = {name: tune(run, name, settings, tuned, protocol, device) for name in names}
    scores = [
        compare(run, [name], settings, {**tuned, **others}, found, protocol, device)
        for name, found in searches.items()
    ]
    tried = pd.concat(found.assign(dataset=name) for name, found in searches.items())
    return {title: pd.concat(scores), f"{title}_searches": tried}


def variations(usual: Setting, changes: Mapping[str, Sequence[int]]) -> dict[str, Setting]:
    """Settings that differ from the usual one in one size. A wider model starts at a lower rate."""
    found = {
        f"{size} {value}": replace(usual, **{size: value})  # type: ignore[arg-type]
        for size, values in changes.items()
        for value in values
    }
    return {name: replace(s, rate=s.rate * usual.width / s.width) for name, s in found.items()}


def learned(
    run: Run,
    names: Sequence[str],
    settings: Settings,
    runs: int,
    searches: pd.DataFrame,
    protocol: Protocol,
    device: str,
) -> dict[str, pd.DataFrame]:
    """The weights that ``tune_weights`` tried on each text, and the test scores of the best."""
    ((label, setting),) = settings.items()
    bases = {name: protocol.validation(run, name, setting, device) for name in names}
    trials = {
        name: partial(_learn, _tuned(base, PAIR[CLUSTERS], searches, label, CLUSTERS), runs)
        for name, base in bases.items()
    }
    tried, scores = run("weights", trials), []
    for name, table in tried.items():
        weights = table.drop(columns="loss").loc[table.loss.idxmin()].tolist()
        method = {LEARNED: replace(PAIR[CLUSTERS], strength=weights)}
        scores.append(compare(run, [name], settings, method, searches, protocol, device))
    return {"weights": pd.concat(tried, names=["dataset", "run"]), "learned": pd.concat(scores)}


def examples(
    run: Run,
    name: str,
    settings: Settings,
    methods: Methods,
    searches: pd.DataFrame,
    protocol: Protocol,
    device: str,
) -> dict[str, pd.DataFrame]:
    """The first seed's middle level of clusters, and what its models write."""
    ((label, setting),) = settings.items()
    base = protocol.tests(run, name, setting, device)[0]
    trials = {
        key: partial(_test_results, name, _tuned(base, method, searches, label, key))
        for key, method in methods.items()
    }
    written = run("training", trials).items()
    sentences = [(method, *pair) for method, (_, found) in written for pair in found.items()]
    levels = base.known.clusters.parts[1:]
    clusters = levels[len(levels) // 2].get_buffer("clusters").numpy()
    tokens = pd.DataFrame({"token": base.sample.words, "cluster": clusters})
    tokens = tokens.assign(count=base.known.counts).sort_values(
        "count", ascending=False, kind="stable"
    )
    shown = tokens.iloc[np.minimum(SHOWN_RANKS, len(tokens) - 1)].cluster
    return {
        "clusters": tokens[tokens.cluster.isin(shown)],
        "sentences": pd.DataFrame(sentences, columns=["method", "prompt", "continuation"]),
    }


def times(
    run: Run, names: Sequence[str], setting: Setting, protocol: Protocol, device: str
) -> pd.DataFrame:
    """The seconds that the log score and the clusters take to prepare, and for a step."""
    trials = {
        (name, k): partial(cost.training_times, base)
        for name in names
        for k, base in enumerate(protocol.tests(run, name, setting, device))
    }
    return by_method(run("times", trials, timed=True))


def speeds(scores: pd.DataFrame, times: pd.DataFrame, steps: int) -> pd.DataFrame:
    """The steps and seconds of a whole run that ends at the log score's final loss.

    The steps are interpolated, in logarithms, between the runs of each length under the clusters.
    They are never put below the shortest run's, nor above the longest's.
    """
    shares = {name: method.share for name, method in (SHORTER | PAIR).items() if name != LOG}
    losses, seconds = cells(scores, "loss"), {m: cells(times, m) for m in ("prepare", "step")}
    needed = pd.DataFrame({LOG: float(steps), CLUSTERS: 0.0}, losses.index)
    for key, row in losses.iterrows():
        reached = np.minimum.accumulate(row[list(shares)].to_numpy())
        log_share = np.interp(-row[LOG], -reached, np.log(list(shares.values())))
        needed.loc[key, CLUSTERS] = steps * np.exp(log_share)
    both = {"steps": needed, "seconds": seconds["prepare"] + needed * seconds["step"]}
    rows = pd.concat(both, names=["metric"]).melt(var_name="method", ignore_index=False)
    return rows.reset_index()[["dataset", "method", "seed", "metric", "value"]]


def gains(scores: pd.DataFrame) -> pd.DataFrame:
    """The log score's test loss less the clusters', with each setting in the place of a method."""
    by_setting = {name: cells(rows, "loss") for name, rows in scores.groupby("setting", sort=False)}
    return tidy(
        (name, setting, seed, {"gain": gain})
        for setting, losses in by_setting.items()
        for (name, seed), gain in (losses[LOG] - losses[CLUSTERS]).items()
    )


def _tuned(
    base: Training, method: Method, searches: pd.DataFrame, setting: str, name: str
) -> Training:
    """The method's training, at the best values of its own searches, or of the one it is like."""
    tried = searches[searches.setting == setting]
    source = next(m for m in (name, method.like, LOG) if (tried.method == m).any())
    best = (
        tried[tried.method == source]
        .sort_values("loss", kind="stable")
        .groupby("parameter")
        .value.first()
    )
    strength = float(best["strength"]) if "strength" in best else method.strength
    return replace(base, method=replace(method, strength=strength), rate=float(best["rate"]))


def _at_strength(training: Training, strength: Any) -> Training:
    return replace(training, method=replace(training.method, strength=strength))


def _at_rate(training: Training, rate: float) -> Training:
    return replace(training, rate=rate)


def _validation_loss(training: Training) -> float:
    return measures.text_scores(training(), training.sample)["loss"]


def _test_results(name: str, training: Training) -> tuple[dict[str, float], dict[str, str]]:
    model, measure = training(), measures.number_scores if name in SERIES else measures.text_scores
    return measure(model, training.sample), measures.continuations(model, training.sample)


def _learn(training: Training, runs: int) -> pd.DataFrame:
    """Each level's weight over the log score's, and the validation loss, for each run."""
    tried = []

    def loss(G: ConvexSum) -> float:
        strengths = (G.weights[1:] / G.weights[0]).tolist()
        found = _validation_loss(_at_strength(training, strengths))
        tried.append({f"level {i}": w for i, w in enumerate(strengths, 1)} | {"loss": found})
        return found

    tune_weights(training.known.clusters, loss, runs=runs)
    return pd.DataFrame(tried)

"""The studies of the chapter on next tokens. Each returns tidy rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from calibthesis.data.pretrained import Pretrained
from calibthesis.data.text import load_documents
from calibthesis.experiments.language import cost, learning, training
from calibthesis.experiments.language.corpus import Corpus, Rows, build_corpus
from calibthesis.experiments.language.measures import measure, metric_utility, steps_to
from calibthesis.experiments.language.training import Setting
from calibthesis.experiments.language.transformer import AdaptedModel, Transformer, last_states
from calibthesis.experiments.shared.search import search, search_table
from calibthesis.experiments.shared.trials import Run, run_in_chunks, run_one
from calibthesis.pipeline.estimates import tidy
from calibthesis.scoring import ConvexSum, Shannon, Utility

FAMILIES, STRENGTH = ("Diagonal", "Low rank"), "Written, its strength"
# For each metric, the methods that are learned, and their families.
LEARNED = {
    "loss": {family: family for family in FAMILIES},
    "important": {"Learned": "Diagonal"},
    "distance": {"Learned": "Low rank"},
}


class Case(NamedTuple):
    dataset: str
    size: str  # of the model


class Comparison(NamedTuple):
    """``searches`` has a key for each method, and for the written score's strength."""

    scores: pd.DataFrame
    curves: dict[tuple[str, int], dict[int, float]]
    utilities: dict[str, Utility]
    searches: dict[str, pd.Series]


def from_scratch(
    run: Run,
    names: Sequence[str],
    text: Mapping[str, Any],
    vocabulary: int,
    sizes: Sequence[Mapping[str, int]],
    plan: Mapping[str, Any],
    **settings: Any,
) -> dict[str, pd.DataFrame]:
    """The scores and curves of small models, their scores for other aims, and the searches.

    Utilities are learned on the smallest model. The other aims are tried on the middle one.
    """
    protocol, rate = Protocol(run, **settings), plan["rate"]
    corpora = protocol.corpora(names, **text, vocabulary=vocabulary, own_vocabulary=True)
    labels = [f"Width {size['width']}, depth {size['layers']}" for size in sizes]
    cases = {
        Case(name, label): protocol.scratch(corpora[name], size)
        for name in names
        for label, size in zip(labels, sizes, strict=True)
    }
    learned = {n: protocol.learn(cases[Case(n, labels[0])], [*LEARNED], plan) for n in names}
    comparisons = {
        case: protocol.compare(
            case.dataset, setting, "loss", learned[case.dataset]["loss"], rate, curves=True
        )
        for case, setting in cases.items()
    }
    middle = labels[len(labels) // 2]
    by_aim = {
        (name, aim): protocol.compare(
            name, cases[Case(name, middle)], aim, learned[name][aim], rate
        )
        for name in names
        for aim in ("important", "distance")
    }
    curves = [
        (*case, method, k, step, loss)
        for case, comparison in comparisons.items()
        for (method, k), curve in comparison.curves.items()
        for step, loss in curve.items()
    ]
    texts = [
        (n, len(load_documents(n, text["documents"])), ", ".join(f"“{w}”" for w in c.examples))
        for n, c in corpora.items()
    ]
    return {
        "scratch": protocol.convergence(cases, comparisons),
        "curves": pd.DataFrame(curves, columns=[*Case._fields, "method", "seed", "step", "loss"]),
        "downstream": pd.concat(c.scores.assign(aim=aim) for (_, aim), c in by_aim.items()),
        "scratch_searches": _searches({**comparisons, **by_aim}),
        "texts": pd.DataFrame(texts, columns=["dataset", "documents", "examples"]),
    }


def adapted(
    run: Run,
    names: Sequence[str],
    text: Mapping[str, Any],
    plan: Mapping[str, Any],
    **settings: Any,
) -> dict[str, pd.DataFrame]:
    """A pretrained model's scores with adapters, the searches, and the share of tokens scored."""
    protocol, comparisons, parts = Protocol(run, **settings), {}, []
    corpora = protocol.corpora(names, **text, vocabulary=plan["vocabulary"], own_vocabulary=False)
    for name, corpus in corpora.items():
        setting = protocol.adaptation(corpus, text["model"], plan)
        utilities = protocol.learn(setting, ["loss"], plan)["loss"]
        comparison = protocol.compare(name, setting, "loss", utilities, plan["rate"])
        comparisons[name, "adaptation"] = comparison
        parts.append(with_champion(comparison, protocol.before(name, setting)))
    covered = [(name, (corpus.test.targets >= 0).mean()) for name, corpus in corpora.items()]
    return {
        "adaptation": pd.concat(parts),
        "adaptation_searches": _searches(comparisons),
        "covered": pd.DataFrame(covered, columns=["dataset", "share"]),
    }


def initial_scores(setting: Setting, test: Rows) -> dict[str, float]:
    return measure(setting.build(0), test, setting.corpus)


@dataclass(frozen=True)
class Protocol:
    """Searches and learning use seeds of their own. No two reported seeds share a test token."""

    run: Run
    seed: int
    seeds: int
    search_seeds: int
    batch: int
    validation: int  # windows
    test: int
    device: str
    bfloat16: bool

    def corpora(
        self, names: Sequence[str], documents: int | None, **options: Any
    ) -> dict[str, Corpus]:
        texts = {name: load_documents(name, documents) for name in names}
        return self.run("text", {n: partial(build_corpus, t, **options) for n, t in texts.items()})

    def scratch(self, corpus: Corpus, size: Mapping[str, int]) -> Setting:
        context = corpus.train.inputs.shape[1]
        build = partial(Transformer, corpus.counts, context, size["width"], size["layers"])
        return self._setting(build, corpus, size["steps"], self.test)

    def adaptation(self, corpus: Corpus, model: Pretrained, size: Mapping[str, int]) -> Setting:
        """The setting for an adapter, whose inputs are the frozen model's stored hidden states."""
        build = partial(AdaptedModel, model, corpus.tokens, size["width"])
        setting = self._setting(build, corpus, size["steps"], size["test"])
        parts = {name: getattr(setting.corpus, name) for name in ("train", "validation", "test")}
        parts["train"] = corpus.train.first(size["steps"] * self.batch)
        encode = partial(last_states, model, self.device)
        for name, (x, y) in parts.items():
            parts[name] = Rows(np.concatenate(run_in_chunks(self.run, "states", encode, x, 256)), y)
        return replace(setting, corpus=replace(corpus, **parts))

    def learn(
        self, setting: Setting, metrics: Sequence[str], plan: Mapping[str, Any]
    ) -> dict[str, dict]:
        """For each metric, the utilities learned at the log score's best learning rate."""
        rate = self._search(setting, "loss", {"Log": Shannon()}, plan["rate"])["Log"].idxmin()
        length = plan["runs"], plan["horizon"], self.seed + 2000
        trials = {
            (metric, method): partial(learning.learn, setting, family, metric, float(rate), *length)
            for metric in metrics
            for method, family in LEARNED[metric].items()
        }
        learned = self.run("utilities", trials)
        return {metric: {m: learned[metric, m] for m in LEARNED[metric]} for metric in metrics}

    def compare(
        self,
        name: str,
        setting: Setting,
        metric: str,
        learned: Mapping[str, Utility],
        start: float,
        curves: bool = False,
    ) -> Comparison:
        """The scores of the log score, the learned utilities and any written-down one.

        The loss halfway depends much on the learning rate, so ``curves`` all use the log score's.
        """
        utilities = dict(learned)
        searches = self._search(setting, metric, {"Log": Shannon()}, start)
        rate = float(searches["Log"].idxmin())

        def written(weight: float) -> Utility:
            return ConvexSum(Shannon(), metric_utility(metric, setting.corpus), weights=[1, weight])

        def trial(_: str, strength: float, seed: int) -> partial:
            return partial(training.validation_scores, setting, written(strength), rate, seed)

        if metric != "loss":
            run = partial(self._run_for, metric)
            searches |= search(run, "strengths", trial, {STRENGTH: 4}, self._search_seeds(), 4)
            utilities["Written"] = written(float(searches[STRENGTH].idxmin()))
        searches |= self._search(setting, metric, utilities, rate)
        utilities = {"Log": Shannon()} | utilities

        def runs(rates: Mapping[str, Any]) -> dict[tuple[str, int], tuple]:
            trials = {
                (m, k): partial(
                    training.train_and_test, setting, G, float(rates[m]), self.seed + k, test
                )
                for k, test in enumerate(self._tests(setting.corpus))
                for m, G in utilities.items()
            }
            return self.run("training", trials)

        best = runs({method: losses.idxmin() for method, losses in searches.items()})
        scores = tidy((name, m, k, final) for (m, k), (final, _) in best.items())
        at_same_rate = runs(dict.fromkeys(utilities, rate)) if curves else {}
        losses = {key: curve for key, (_, curve) in at_same_rate.items()}
        return Comparison(scores, losses, utilities, searches)

    def before(self, name: str, setting: Setting) -> pd.DataFrame:
        """The scores of the model that training starts from."""
        tests = enumerate(self._tests(setting.corpus))
        scores = self.run("start", {k: partial(initial_scores, setting, test) for k, test in tests})
        return tidy((name, "Start", k, values) for k, values in scores.items())

    def convergence(
        self, settings: Mapping[Case, Setting], comparisons: Mapping[Case, Comparison]
    ) -> pd.DataFrame:
        """The final scores, with the steps and seconds to reach the log score's halfway loss.

        The methods ``smallest`` and ``largest`` hold the champion's gain at those sizes.
        """
        cases = {key: (setting, comparisons[key].utilities) for key, setting in settings.items()}
        timing = partial(cost.step_seconds, cases, range(self.seeds))
        times, parts = run_one(self.run, "times", timing, timed=True), []
        for (name, size), comparison in comparisons.items():
            speeds = []
            for (method, k), curve in comparison.curves.items():
                log = list(comparison.curves["Log", k].values())
                steps = steps_to(curve, log[(len(log) - 1) // 2])
                seconds = steps * times[Case(name, size), method, k]
                speeds.append((name, method, k, {"steps": steps, "seconds": seconds}))
            parts.append(with_champion(comparison, tidy(speeds)).assign(size=size))
        rows = pd.concat(parts, ignore_index=True)
        losses = rows[rows.metric == "loss"].pivot(
            index=["size", "dataset", "seed"], columns="method", values="value"
        )
        gains, sizes = losses.Log - losses.Champion, rows["size"].unique()
        ends = {"smallest": sizes[0], "largest": sizes[-1]}
        trend = [
            (n, end, k, {"gain": g}) for end, s in ends.items() for (n, k), g in gains[s].items()
        ]
        return pd.concat([rows, tidy(trend)], ignore_index=True)

    def _search(
        self, setting: Setting, metric: str, utilities: Mapping[str, Utility], start: float
    ) -> dict[str, pd.Series]:
        def trial(method: str, rate: float, seed: int) -> partial:
            return partial(training.validation_scores, setting, utilities[method], rate, seed)

        run, starts = partial(self._run_for, metric), dict.fromkeys(utilities, start)
        return search(run, "learning rates", trial, starts, self._search_seeds())

    def _run_for(self, metric: str, title: str, trials: Mapping[Any, partial]) -> dict[Any, float]:
        return {key: scores[metric] for key, scores in self.run(title, trials).items()}

    def _search_seeds(self) -> range:
        return range(self.seed + 1000, self.seed + 1000 + self.search_seeds)

    def _setting(self, build: Any, corpus: Corpus, steps: int, test: int) -> Setting:
        validation = corpus.validation.first(self.validation)
        cut = replace(corpus, validation=validation, test=corpus.test.first(test * self.seeds))
        return Setting(build, cut, steps, self.batch, self.device, self.bfloat16)

    def _tests(self, corpus: Corpus) -> list[Rows]:
        return list(map(Rows, *(np.array_split(part, self.seeds) for part in corpus.test)))


def with_champion(comparison: Comparison, *more: pd.DataFrame) -> pd.DataFrame:
    """The scores, with those of the family that validated best repeated as *Champion*."""
    rows = pd.concat([comparison.scores, *more], ignore_index=True)
    best = min(FAMILIES, key=lambda method: comparison.searches[method].min())
    return pd.concat([rows, rows[rows.method == best].assign(method="Champion")], ignore_index=True)


def _searches(comparisons: Mapping[Any, Comparison]) -> pd.DataFrame:
    losses = {(*key, m): s for key, c in comparisons.items() for m, s in c.searches.items()}
    return search_table(losses, ["Text", "Study", "Score"])

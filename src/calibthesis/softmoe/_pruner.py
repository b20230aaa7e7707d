"""Pruning with a bound on the answers changed or the accuracy lost, by Learn then Test."""

import math
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Literal, Self

import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from calibthesis._checks import as_floats, as_probability, check_choice
from calibthesis.softmoe._cascade import PrunedOutput, run_cascade
from calibthesis.softmoe._cost import estimated_seconds
from calibthesis.softmoe._layer import Part
from calibthesis.softmoe._models import (
    Batch,
    Inputs,
    batched_logits,
    class_labels,
    resolve_part,
    soft_moe_layers,
)
from calibthesis.softmoe._risk import certify, credits, critical_value
from calibthesis.softmoe._search import (
    Search,
    answers,
    rules_of_passes,
    searches_for,
)
from calibthesis.softmoe._selection import keep_top
from calibthesis.softmoe._storage import read_model, write_model

COSTED_ROWS = 256  # in one call; larger batches only spread the cost of extra passes more thinly
MOST_COST = 0.8  # as a share of the full model's; a smaller saving may be the estimate's error
_FITTED = "_rule", "_of", "_steps", "_unpruned_count", "threshold_", "cost_"


class CalibratedPruner(BaseEstimator):
    r"""Prunes a model's experts, or tokens, as far as a guarantee on its answers allows.

    .. math:: P(R \le \alpha) \ge 1 - \delta

    The risk :math:`R` is the share of inputs whose predicted class changes. If :meth:`fit` is given
    labels, it is the accuracy lost, which allows more pruning. The probability is over the inputs
    given to :meth:`fit`. They must be unseen in training, and drawn independently from the same
    source as later inputs. Fit again after any change to the model.

    A rule's threshold is chosen by fixed-sequence testing: from the most conservative down, each
    gets an exact test, until one fails. So the risk need not be monotone. Without labels the test
    is binomial. With them it is paired, and credits the answers that pruning corrects.

    References:
        Angelopoulos, Bates, Candès, Jordan and Lei (2021), Learn then Test, arXiv:2110.01052.

    Arguments:
        model: Any classifier with :class:`SoftMoE` layers. It returns logits, ``(batch, classes)``,
            or an output that holds them, as Hugging Face's models do.
        rate: The tolerated risk :math:`\alpha`.
        confidence: :math:`1 - \delta`.
        rule: ``"constant"`` keeps the same number for every input. ``"mass"`` keeps the fewest
            whose shares add up to the threshold. ``"cascade"`` doubles the number until the two
            greatest logits differ by the threshold. ``"auto"`` tries the first two and some short
            cascades, each at an equal share of :math:`\delta`, and takes the cheapest. If none is
            clearly cheaper than the full model, it runs that. Costs are counted, not timed: the
            whole model's arithmetic, memory traffic and calls to torch, on up to 256 inputs.
        of: ``"experts"`` or ``"tokens"``, as in :func:`pruned`.
        first_k: Where a cascade starts; for ``"cascade"``, by default at a sixteenth of all.
        batch_size: The batch size for inference. Pruning saves more time in larger batches.

    Attributes:
        threshold_: The threshold, or ``None`` if nothing is pruned. Then :meth:`fit` warns.
        cost_: The estimated cost, as a share of the full model's.

    Example:
        >>> from calibthesis.softmoe import VisionTransformer
        >>> model = VisionTransformer(4, 2, 3, num_experts=16, dim=8, random_state=0)
        >>> held_out, new = torch.rand(400, 1, 4, 4), torch.rand(5, 1, 4, 4)
        >>> pruner = CalibratedPruner(model, rate=0.05, rule="cascade").fit(held_out)
        >>> logits, kept, evaluations = pruner.run(new)
        >>> logits.shape, kept.shape
        (torch.Size([5, 3]), torch.Size([5]))
    """

    of: Part | None = "experts"  # defaults for pickles stored before these existed
    _of: Part = "experts"
    _unpruned_count: float | None = None
    cost_: float | None = None

    def __init__(
        self,
        model: nn.Module,
        rate: float = 0.01,
        *,
        confidence: float = 0.95,
        rule: Literal["auto", "cascade", "mass", "constant"] = "auto",
        of: Part | None = None,
        first_k: int | None = None,
        batch_size: int = 1024,
    ) -> None:
        self.model, self.rate, self.confidence = model, rate, confidence
        self.rule, self.of, self.first_k, self.batch_size = rule, of, first_k, batch_size

    @property
    def rule_(self) -> str:
        """The rule in use: ``"cascade"``, ``"mass"``, ``"constant"``, or ``"full"`` for none."""
        return "full" if self.threshold_ is None else self._rule

    @property
    def steps_(self) -> list[int]:
        """The number kept in each pass of the cascade, or an empty list under another rule."""
        return list(self._steps) if self.rule_ == "cascade" else []

    def fit(self, x: Batch = None, *, labels: ArrayLike | None = None, **keywords: Tensor) -> Self:
        """Returns self, calibrated on held-out inputs.

        Arguments:
            x: The model's first argument, or a mapping of its arguments, like a tokenizer's output.
            labels: Each true class's column of the logits, shape ``(n,)``; by default the mapping's
                ``"labels"``, if it has them.
            keywords: More of the model's arguments with ``n`` rows, such as a mask.
        """
        rate = as_probability(self.rate, "rate")
        confidence = as_probability(self.confidence, "confidence")
        check_choice(self.rule, "rule", ("auto", "cascade", "mass", "constant"))
        of, inputs = resolve_part(self.model, self.of), Inputs(x, keywords, self.batch_size)
        run = partial(run_cascade, self.model, inputs, of)
        full = run([None])
        total = max(layer.num_experts for layer in soft_moe_layers(self.model))
        total = total if of == "experts" else math.ceil(full.experts.max())
        searches = searches_for(self.rule, total, self.first_k, of)
        # The chance of error is shared among the searches (Bonferroni), so that any may be chosen.
        # Few inputs can afford only the first few searches.
        while searches[1:] and critical_value(len(inputs), rate, _shared(confidence, searches)) < 0:
            searches.pop()
        test = len(inputs), rate, _shared(confidence, searches)
        labels = inputs.labels if labels is None else labels
        failures = _failure_counter(full.logits, labels, test)

        @cache
        def logits_at(k: int) -> Tensor:
            return full.logits if k == total else run([keep_top(k)]).logits

        options: list[tuple[Search, float | None]] = [(searches[0], None)]
        for search in searches:
            counts = ((t, failures(classes)) for t, classes in answers(search, logits_at, run))
            if (threshold := certify(counts, *test)) is not None:
                options.append((search, threshold))
        costs = [self._cost(inputs, of, *option) for option in options]
        best = min(range(1, len(options)), key=costs.__getitem__, default=0)
        if self.rule == "auto" and costs[best] > MOST_COST * costs[0]:
            best = 0
        (self._rule, self._steps, _), self.threshold_ = options[best]
        self._of, self.cost_ = of, costs[best] / costs[0]
        self._unpruned_count = (
            _constant_count(self.model, inputs, full) if of == "experts" else None
        )
        if self.threshold_ is None:
            cause = _cause(len(inputs), rate, confidence, len(options) > 1)
            warnings.warn(f"nothing will be pruned: {cause}", stacklevel=2)
        return self

    def run(self, x: Batch = None, **keywords: Tensor) -> PrunedOutput:
        """Returns the pruned model's logits and what they cost, on the model's device."""
        if not hasattr(self, "threshold_"):  # the check is slow beside a small model
            check_is_fitted(self, "threshold_")
        if self.threshold_ is None and self._unpruned_count is not None:
            logits = batched_logits(self.model, x, keywords, self.batch_size)
            counts = logits.new_full(logits.shape[:1], self._unpruned_count, dtype=torch.float)
            return PrunedOutput(logits, counts, counts.clone())
        inputs = Inputs(x, keywords, self.batch_size)
        rules = rules_of_passes(self._rule, self._steps, self.threshold_)
        return run_cascade(self.model, inputs, self._of, rules, self.threshold_ or 0)

    def predict(self, x: Batch = None, **keywords: Tensor) -> Tensor:
        """Returns the pruned model's classes, shape ``(n,)``."""
        return self.run(x, **keywords).logits.argmax(1)

    def save(self, path: str | Path) -> None:
        """Writes the model's weights and the fitted rule to one safetensors file, as data only."""
        check_is_fitted(self, "threshold_")
        settings = {k: v for k, v in self.get_params(deep=False).items() if k != "model"}
        fitted = {name: getattr(self, name) for name in _FITTED}
        write_model(Path(path), self.model, {"settings": settings, "fitted": fitted})

    @classmethod
    def load(cls, path: str | Path, model: nn.Module | None = None) -> Self:
        """Returns the pruner that :meth:`save` wrote, with its model.

        Arguments:
            path: The file.
            model: A model of the same architecture, a copy of which is given the weights. One from
                :func:`insert_soft_moe` is rebuilt without it, on the CPU.
        """
        model, record = read_model(Path(path), model)
        pruner = cls(model, **record["settings"])
        for name in _FITTED:
            setattr(pruner, name, record["fitted"][name])
        return pruner

    def _cost(self, inputs: Inputs, of: Part, search: Search, threshold: float | None) -> float:
        count = min(inputs.batch_size, COSTED_ROWS)
        batch = inputs[torch.arange(count, device="cpu") * len(inputs) // count]
        rules = rules_of_passes(search.rule, search.steps, threshold)
        call = partial(run_cascade, self.model, batch, of, rules, threshold or 0)
        return estimated_seconds(call, next(self.model.parameters()).device)


def _constant_count(model: nn.Module, inputs: Inputs, full: PrunedOutput) -> float | None:
    """Returns the full model's number of experts, or None if it passes a ``top_k`` of its own.

    Given that number, it can run without hooks, which would slow a small model.
    """
    logits = next(inputs.batches()).logits(model)
    return full.experts[0].item() if torch.equal(logits, full.logits[: len(logits)]) else None


def _shared(confidence: float, searches: list[Search]) -> float:
    return 1 - (1 - confidence) / len(searches)


def _failure_counter(
    full: Tensor, labels: ArrayLike | None, test: tuple[int, float, float]
) -> Callable[[Tensor], int]:
    """Returns a function that counts the classes changed, or those spoiled less the credit."""
    before = full.argmax(1)
    if labels is None:
        return lambda classes: int((classes != before).sum())
    truth = class_labels(as_floats(labels, "labels"), full, "labels")
    was_right, credit = before == truth, credits(*test)

    def count(classes: Tensor) -> int:
        right = classes == truth
        return int((was_right & ~right).sum()) - int(credit[int((right & ~was_right).sum())])

    return count


def _cause(rows: int, rate: float, confidence: float, any_certified: bool) -> str:
    needed = math.ceil(math.log1p(-confidence) / math.log1p(-rate))
    promise = f"a rate of {rate:g} with confidence {confidence:g}"
    if rows < needed:
        return f"certifying {promise} takes at least {needed} inputs, and there are {rows}"
    if any_certified:
        return f"no rule that is certified at {promise} is clearly faster than the full model"
    return f"for {promise}, even the least pruning changed too many of the {rows} predictions"

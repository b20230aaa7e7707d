"""Pruning with a bound on the disagreement rate, by Learn then Test."""

import math
import sys
import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from scipy.stats import binom
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from calibthesis._checks import as_count, as_probability, check_choice
from calibthesis.softmoe._layer import Part
from calibthesis.softmoe._models import Inputs, pruned, soft_moe_layers
from calibthesis.softmoe._selection import Select, keep_mass, keep_top

# Thresholds are fixed before any data is seen, and ordered from the most conservative down.
MARGINS = (*np.geomspace(1e3, 1e-3, 601).tolist(), 0.0)
MASSES = (0.9999, 0.999, 0.995, *(np.arange(99, 0, -1) / 100).tolist())


class PrunedOutput(NamedTuple):
    """What :meth:`CalibratedPruner.run` returns. Counts are means over the Soft MoE layers.

    Where tokens are pruned, both counts are of tokens.
    """

    logits: Tensor
    """Shape ``(n, classes)``."""
    experts: Tensor
    """The number of experts in each input's last pass, shape ``(n,)``."""
    evaluations: Tensor
    """The number of experts run for each input, over all passes, shape ``(n,)``."""


class CalibratedPruner(BaseEstimator):
    r"""Keeps as few experts, or tokens, as it can while rarely changing a model's prediction.

    .. math:: P\Big( P_x\big(\text{pruned class} \ne \text{full class}\big) \le \alpha \Big)
        \ge 1 - \delta

    The outer probability is over the unlabelled inputs given to :meth:`fit`. They must be unseen in
    training, and drawn independently from the same source as later inputs. The threshold is chosen
    by fixed-sequence testing: from the most conservative down, each gets an exact binomial test at
    level :math:`\delta`, until one fails. So disagreement need not be monotone. Fit again after
    any change to the model.

    References:
        Angelopoulos, Bates, Candès, Jordan and Lei (2021), Learn then Test, arXiv:2110.01052.

    Arguments:
        model: Any module with :class:`SoftMoE` layers that returns logits, ``(batch, classes)``.
        rate: The tolerated disagreement :math:`\alpha`.
        confidence: :math:`1 - \delta`.
        rule: ``"cascade"`` doubles the number of experts until the two greatest logits differ by
            the threshold. ``"mass"`` keeps the fewest experts whose shares add up to it.
            ``"constant"`` keeps that many experts for every input. The cascade ends with the
            fewest, but starts each pass afresh: if many inputs are unsure, it is slower than the
            full model.
        of: ``"experts"``, or ``"tokens"`` for a model that can drop them; see :func:`pruned`.
        first_k: Where the cascade starts; by default at a sixteenth of the experts or tokens.
        batch_size: The batch size for inference. Pruning saves more time in larger batches.

    Attributes:
        threshold_: The threshold, or ``None`` if none could be certified. Then :meth:`fit` warns,
            and nothing is pruned.

    Example:
        >>> from calibthesis.softmoe import VisionTransformer
        >>> model = VisionTransformer(4, 2, 3, num_experts=16, dim=8, random_state=0)
        >>> held_out, new = torch.rand(400, 1, 4, 4), torch.rand(5, 1, 4, 4)
        >>> pruner = CalibratedPruner(model, rate=0.05).fit(held_out)
        >>> logits, experts, evaluations = pruner.run(new)
        >>> logits.shape, experts.shape
        (torch.Size([5, 3]), torch.Size([5]))
    """

    of: Part = "experts"  # defaults for pickles stored before tokens could be pruned
    _of: Part = "experts"

    def __init__(
        self,
        model: nn.Module,
        rate: float = 0.01,
        *,
        confidence: float = 0.95,
        rule: Literal["cascade", "mass", "constant"] = "cascade",
        of: Part = "experts",
        first_k: int | None = None,
        batch_size: int = 1024,
    ) -> None:
        self.model, self.rate, self.confidence = model, rate, confidence
        self.rule, self.of, self.first_k, self.batch_size = rule, of, first_k, batch_size

    def fit(self, x: Tensor, **keywords: Tensor) -> Self:
        """Returns self, calibrated on held-out inputs. ``keywords``, like a mask, go with them."""
        rate = as_probability(self.rate, "rate")
        confidence = as_probability(self.confidence, "confidence")
        check_choice(self.rule, "rule", ("cascade", "mass", "constant"))
        inputs = Inputs(x, keywords, self.batch_size)
        self._rule, self._of = self.rule, self.of
        self._steps = cascade_steps(self._max_count(inputs), self.first_k, self.of)
        self.threshold_ = certify(self._disagreement_counts(inputs), len(inputs), rate, confidence)
        if self.threshold_ is None:
            needed = math.ceil(math.log1p(-confidence) / math.log1p(-rate))
            cause = (
                f"that takes at least {needed} inputs, and there are {len(inputs)}"
                if len(inputs) < needed
                else f"even the least pruning changed too many of the {len(inputs)} predictions"
            )
            warnings.warn(
                f"nothing will be pruned: a disagreement rate of {rate:g} cannot be certified with "
                f"confidence {confidence:g}, as {cause}",
                stacklevel=2,
            )
        return self

    def run(self, x: Tensor, **keywords: Tensor) -> PrunedOutput:
        """Returns the pruned model's logits and what they cost, on the model's device."""
        check_is_fitted(self, "threshold_")
        inputs = Inputs(x, keywords, self.batch_size)
        if self.threshold_ is None:
            return self._run_once(inputs, self._top_k_rule(self._steps[-1]))
        if self._rule != "cascade":
            return self._run_once(inputs, self._rule_at(self.threshold_))
        logits, experts, evaluations = self._run_once(inputs, self._top_k_rule(self._steps[0]))
        for k in self._steps[1:]:
            uncertain = (margin(logits) < self.threshold_).nonzero()[:, 0]
            if len(uncertain) == 0:
                break
            logits[uncertain], experts[uncertain], _ = self._run_once(
                inputs[uncertain], self._top_k_rule(k)
            )
            evaluations[uncertain] += experts[uncertain]
        return PrunedOutput(logits, experts, evaluations)

    def predict(self, x: Tensor, **keywords: Tensor) -> Tensor:
        """Returns the pruned model's classes, shape ``(n,)``."""
        return self.run(x, **keywords).logits.argmax(1)

    def _rule_at(self, threshold: float) -> Select:
        return keep_mass(threshold) if self._rule == "mass" else self._top_k_rule(int(threshold))

    def _top_k_rule(self, k: int) -> Select:
        """Returns the top-k rule. The last step keeps all, even of a longer sequence than seen."""
        return keep_top(sys.maxsize if k == self._steps[-1] else k)

    def _max_count(self, inputs: Inputs) -> int:
        """Returns the number of experts in the largest layer, or tokens in the longest input."""
        if self.of == "experts":
            return max(layer.num_experts for layer in soft_moe_layers(self.model))
        return math.ceil(self._run_once(inputs, keep_top(sys.maxsize)).experts.max())

    def _disagreement_counts(self, inputs: Inputs) -> Iterator[tuple[float, int]]:
        """Yields each threshold in testing order, with the number of predictions it changes."""
        if self._rule == "cascade":
            logits = torch.stack(
                [self._run_once(inputs, self._top_k_rule(k)).logits for k in self._steps], 1
            )
            margins, classes = margin(logits), logits.argmax(2)
            differs = classes != classes[:, -1:]
            for threshold in MARGINS:
                yield threshold, int(differs.gather(1, cascade_stop(margins, threshold)).sum())
        else:
            full_classes = self._run_once(inputs, self._top_k_rule(self._steps[-1])).logits.argmax(
                1
            )
            for threshold in MASSES if self._rule == "mass" else range(self._steps[-1], 0, -1):
                classes = self._run_once(inputs, self._rule_at(threshold)).logits.argmax(1)
                yield threshold, int((classes != full_classes).sum())

    def _run_once(self, inputs: Inputs, select: Select) -> PrunedOutput:
        """Returns the logits under one rule, and the number kept, not counting padding."""
        logits, experts, counts = [], [], []

        def select_and_count(shares: Tensor) -> Tensor:
            keep = select(shares)
            counts.append((keep if self._of == "experts" else keep & (shares > 0)).sum(1))
            return keep

        with pruned(self.model, select_and_count, of=self._of):
            for batch in inputs.batches():
                counts.clear()
                logits.append(batch.logits(self.model))
                if {len(count) for count in counts} != {len(batch)}:
                    raise ValueError("model must give its SoftMoE layers one sequence per input")
                experts.append(torch.stack(counts).float().mean(0))
        return PrunedOutput(torch.cat(logits), torch.cat(experts), torch.cat(experts))


def certify(
    disagreements: Iterable[tuple[float, int]], rows: int, rate: float, confidence: float
) -> float | None:
    """Returns the last threshold that passes fixed-sequence testing, or None if the first fails.

    Each test's null hypothesis is that the threshold's disagreement rate exceeds ``rate``.
    """
    critical_value, certified = _binomial_critical_value(rows, rate, confidence), None
    for threshold, count in disagreements:
        if count > critical_value:
            break
        certified = threshold
    return certified


@cache
def _binomial_critical_value(rows: int, rate: float, confidence: float) -> int:
    """Returns the largest k with P(Binomial(rows, rate) ≤ k) ≤ 1 − confidence, or -1 if none."""
    return int(np.sum(binom.cdf(np.arange(rows + 1), rows, rate) <= 1 - confidence)) - 1


def cascade_steps(total: int, first_k: int | None = None, of: Part = "experts") -> list[int]:
    """Returns the number to keep in each pass, doubling from ``first_k`` up to ``total``."""
    steps = [max(total // 16, 1) if first_k is None else as_count(first_k, "first_k")]
    if steps[0] > total:
        raise ValueError(f"first_k is {first_k}, but there are {total} {of}")
    while steps[-1] < total:
        steps.append(min(2 * steps[-1], total))
    return steps


def cascade_stop(margins: Tensor, threshold: float) -> Tensor:
    """Returns the pass at which each row exits, shape (n, 1), from its margins in all passes."""
    return (margins[:, :-1] < threshold).cumprod(1).sum(1, keepdim=True)


def margin(logits: Tensor) -> Tensor:
    """Returns the largest logit minus the second largest."""
    first, second = logits.topk(2).values.unbind(-1)
    return first - second

"""Passes of a pruned model: one under a rule, or a cascade of them that keeps more each time."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from calibthesis.softmoe._encoder import inserted_encoder, same_input
from calibthesis.softmoe._layer import Part, SoftMoE
from calibthesis.softmoe._models import (
    Inputs,
    add_keywords,
    override_arguments,
    pruned,
    soft_moe_layers,
    token_mask,
)
from calibthesis.softmoe._selection import Select


class PrunedOutput(NamedTuple):
    """What :meth:`CalibratedPruner.run` returns. Counts are means over the Soft MoE layers.

    Where tokens are pruned, both counts are of tokens.
    """

    logits: Tensor
    """Shape ``(n, classes)``."""
    experts: Tensor
    """The number of experts behind each input's logits, shape ``(n,)``."""
    evaluations: Tensor
    """The number of experts run for each input, over all passes, shape ``(n,)``."""


def run_cascade(
    model: nn.Module, inputs: Inputs, of: Part, rules: Sequence[Select | None], threshold: float = 0
) -> PrunedOutput:
    """Returns each input's output under the first rule that leaves a margin of ``threshold``.

    Failing that, it is the output under the last. The rule ``None`` is the full model.
    """
    outputs = [_run_batch(model, batch, of, rules, threshold) for batch in inputs.batches()]
    if len(outputs) == 1:
        return outputs[0]
    return PrunedOutput(*map(torch.cat, zip(*outputs, strict=True)))


def cascade_stop(margins: Tensor, threshold: float) -> Tensor:
    """Returns the pass at which each row exits, shape (n, 1), from its margins in all passes."""
    return (margins[:, :-1] < threshold).cumprod(1).sum(1, keepdim=True)


def margin(logits: Tensor) -> Tensor:
    """Returns the largest logit minus the second largest."""
    first, second = logits.topk(2).values.unbind(-1)
    return first - second


def _run_batch(
    model: nn.Module, batch: Inputs, of: Part, rules: Sequence[Select | None], threshold: float
) -> PrunedOutput:
    if rules[0] is None:
        return _run_full(model, batch, of)
    if len(rules) == 1:
        return _run_pass(model, batch, of, rules[0], None)
    earlier: dict[str, Tensor] = {}
    output = last = _run_pass(model, batch, of, rules[0], earlier)
    logits, experts, evaluations = output
    rows = torch.arange(len(batch), device=logits.device)
    for rule in rules[1:]:
        unsure = (margin(last.logits) < threshold).nonzero()[:, 0]
        if len(unsure) == 0:
            break
        rows, earlier = rows[unsure], {name: values[unsure] for name, values in earlier.items()}
        last = _run_pass(model, batch[rows], of, rule, earlier)
        logits[rows], experts[rows] = last.logits, last.experts
        evaluations[rows] += last.evaluations
    return output


def _run_full(model: nn.Module, batch: Inputs, of: Part) -> PrunedOutput:
    """Returns the unpruned output. Nothing is ranked, so that it takes the model's own time."""
    layers, counts = soft_moe_layers(model), []

    def count(layer: SoftMoE, call: dict[str, Any]) -> dict[str, Any]:
        if of == "tokens":
            counts.append(token_mask(call).sum(1))
            return {}
        counts.append(call["x"].new_full(call["x"].shape[:1], layer.num_experts, dtype=torch.float))
        return {"top_k": None, "select": None}

    with override_arguments(layers if of == "experts" else layers[:1], count):
        logits = batch.logits(model)
    kept = _mean_count(counts, len(batch))
    return PrunedOutput(logits, kept, kept.clone())


def _run_pass(
    model: nn.Module, batch: Inputs, of: Part, rule: Select | None, earlier: dict | None
) -> PrunedOutput:
    """Returns the output under one rule. It builds on the ``earlier`` pass, and updates that."""
    counts, reused = [], list[Tensor]()

    def select_and_count(shares: Tensor) -> Tensor:
        keep = torch.ones_like(shares, dtype=torch.bool) if rule is None else rule(shares)
        counts.append((keep if of == "experts" else keep & (shares > 0)).sum(1))
        return keep

    reuse: AbstractContextManager = nullcontext()
    with pruned(model, select_and_count, of=of):
        if earlier is not None and of == "experts":
            reuse = _adding_experts(soft_moe_layers(model)[0], earlier, reused)
        elif earlier is not None and (encoder := inserted_encoder(model)):
            reuse = add_keywords(encoder, earlier=earlier)
        with reuse:
            logits = batch.logits(model)
    kept = _mean_count(counts, len(batch))
    return PrunedOutput(logits, kept, kept - sum(reused) / len(counts))


def _mean_count(counts: list[Tensor], rows: int) -> Tensor:
    if {len(count) for count in counts} != {rows}:
        raise ValueError("model must give its SoftMoE layers one sequence per input")
    return counts[0].float() if len(counts) == 1 else torch.stack(counts).float().mean(0)


@contextmanager
def _adding_experts(layer: SoftMoE, earlier: dict, reused: list[Tensor]) -> Iterator[None]:
    """Returns a context in which a layer runs only the experts that the earlier pass did not.

    Its output is a sum over experts, so theirs is added to the earlier output. That holds only if
    its input is as it was, which is so for a model's first layer. Otherwise it starts afresh.
    """
    done = None

    def only_new(_: SoftMoE, call: dict[str, Any]) -> dict[str, Any]:
        def select(shares: Tensor) -> Tensor:
            nonlocal done
            keep, done = call["select"](shares), None
            x = call["x"].masked_fill(~token_mask(call)[..., None], 0)
            same = earlier and same_input(earlier["input"], x)
            if same and not (earlier["keep"] & ~keep).any():  # ties may be broken another way
                done = earlier["keep"]
                reused.append(done.sum(1))
            earlier.update(input=x, keep=keep)
            return keep if done is None else keep & ~done

        return {"select": select}

    def add(_: nn.Module, args: tuple, output: Tensor) -> Tensor:
        earlier["output"] = output if done is None else output + earlier["output"]
        return earlier["output"].clone()  # the model may go on to change it in place

    with override_arguments([layer], only_new), layer.register_forward_hook(add):
        yield

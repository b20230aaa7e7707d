"""Forward hooks on the Soft MoE layers of any classifier, and batched inference."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from calibthesis._checks import as_count, check_choice, check_rows
from calibthesis.softmoe._layer import PARTS, Part, SoftMoE
from calibthesis.softmoe._selection import Select, describe


@contextmanager
def pruned(model: nn.Module, select: Select, *, of: Part = "experts") -> Iterator[None]:
    """Returns a context in which every :class:`SoftMoE` in a model selects experts by one rule.

    The rule replaces any ``top_k`` that the model passes, and holds for all threads that use it.

    Only the model knows where its tokens can leave the sequence. So with ``of="tokens"`` it is
    handed the rule as its argument ``tokens``, like that of :class:`VisionTransformer`.

    Example:
        >>> from calibthesis.softmoe import keep_top
        >>> model, x = nn.Sequential(SoftMoE(8, 4), SoftMoE(8, 4)), torch.ones(1, 5, 8)
        >>> with pruned(model, keep_top(2)):
        ...     output = model(x)
        >>> torch.equal(output, model[1](model[0](x, top_k=2), top_k=2))
        True
    """
    check_choice(of, "of", PARTS)
    layers = soft_moe_layers(model)
    if of == "experts":
        hooks: Any = override_arguments(layers, lambda call: {"top_k": None, "select": select})
    elif "tokens" in inspect.signature(model.forward).parameters:
        hooks = model.register_forward_pre_hook(
            lambda _, args, keywords: (args, keywords | {"tokens": select}), with_kwargs=True
        )
    else:
        raise ValueError(
            f"to prune tokens, {type(model).__name__}.forward must take a rule as its argument "
            "'tokens', and pass what it keeps to drop_tokens"
        )
    with hooks:
        yield


@contextmanager
def override_arguments(
    layers: Sequence[SoftMoE], overrides: Callable[[dict[str, Any]], dict[str, Any]]
) -> Iterator[None]:
    """Returns a context in which ``overrides`` maps each call's arguments to those to replace."""

    def hook(_: nn.Module, args: tuple, keywords: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
        call = {"mask": None} | dict(zip(("x", "mask", "top_k"), args, strict=False)) | keywords
        return (), call | overrides(call)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
        yield


def soft_moe_layers(model: nn.Module) -> list[SoftMoE]:
    modules = model.modules() if isinstance(model, nn.Module) else ()
    layers = [module for module in modules if isinstance(module, SoftMoE)]
    if not layers:
        raise ValueError(
            f"model must be a torch module with a SoftMoE layer; {type(model).__name__} has none"
        )
    return layers


class Inputs:
    """A model's input and its keyword tensors, such as a mask, indexed and batched together."""

    def __init__(self, x: Tensor, keywords: dict[str, Tensor], batch_size: int) -> None:
        for name, values in ({"x": x} | keywords).items():
            if not isinstance(values, Tensor) or values.ndim == 0 or len(values) == 0:
                raise ValueError(
                    f"{name} must be a tensor with at least one row, not {describe(values)}"
                )
            check_rows(values, name, len(x))
        self.x, self.keywords, self.batch_size = x, keywords, as_count(batch_size, "batch_size")

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Tensor | slice) -> "Inputs":
        def take(values: Tensor) -> Tensor:
            return values[rows.to(values.device) if isinstance(rows, Tensor) else rows]

        keywords = {name: take(values) for name, values in self.keywords.items()}
        return Inputs(take(self.x), keywords, self.batch_size)

    def batches(self) -> Iterator["Inputs"]:
        return (self[i : i + self.batch_size] for i in range(0, len(self), self.batch_size))

    def logits(self, model: nn.Module) -> Tensor:
        """Returns the model's logits, computed in evaluation mode; its mode is then restored."""
        device = next(model.parameters()).device
        modes, outputs = {module: module.training for module in model.modules()}, []
        model.eval()
        try:
            for batch in self.batches():
                keywords = {name: values.to(device) for name, values in batch.keywords.items()}
                with torch.no_grad():
                    outputs.append(
                        _validate_logits(model(batch.x.to(device), **keywords), len(batch))
                    )
        finally:
            for module, mode in modes.items():
                module.training = mode
        return torch.cat(outputs)


def _validate_logits(logits: Tensor, rows: int) -> Tensor:
    if not isinstance(logits, Tensor) or logits.shape[:-1] != (rows,) or logits.shape[1] < 2:
        raise ValueError(
            f"model must return logits of shape ({rows}, classes), for two or more classes, "
            f"not {describe(logits)}"
        )
    if not logits.isfinite().all():
        raise ValueError("model returned logits that are not finite; look for NaN in x")
    return logits

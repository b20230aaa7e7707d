"""Forward hooks on the Soft MoE layers of any classifier, and batched inference."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from calibthesis._checks import as_count, check_choice, check_rows, require
from calibthesis.forecasts._class import IGNORED, ClassForecast, class_codes
from calibthesis.metrics._classification import as_labels
from calibthesis.softmoe._encoder import inserted_encoder
from calibthesis.softmoe._layer import PARTS, Part, SoftMoE
from calibthesis.softmoe._selection import Select, describe

Batch: TypeAlias = Tensor | Mapping[str, Tensor] | None


@contextmanager
def pruned(model: nn.Module, select: Select, *, of: Part | None = None) -> Iterator[None]:
    """Returns a context in which every :class:`SoftMoE` in a model selects experts by one rule.

    The rule replaces any ``top_k`` that the model passes, and holds for all threads that use it.

    Only the model knows where its tokens can leave the sequence. So with ``of="tokens"`` it is
    handed the rule as its argument ``tokens``, like that of :class:`VisionTransformer`.
    ``of`` is ``"tokens"`` by default for a model from :func:`insert_soft_moe`, and ``"experts"``
    for any other.

    Example:
        >>> from calibthesis.softmoe import keep_top
        >>> model, x = nn.Sequential(SoftMoE(8, 4), SoftMoE(8, 4)), torch.ones(1, 5, 8)
        >>> with pruned(model, keep_top(2)):
        ...     output = model(x)
        >>> torch.equal(output, model[1](model[0](x, top_k=2), top_k=2))
        True
    """
    if resolve_part(model, of) == "experts":
        arguments = {"top_k": None, "select": select}
        hooks: Any = override_arguments(soft_moe_layers(model), lambda layer, call: arguments)
    elif encoder := inserted_encoder(model):
        hooks = add_keywords(encoder, tokens=select)
    elif "tokens" in inspect.signature(model.forward).parameters:
        hooks = add_keywords(model, tokens=select)
    else:
        raise ValueError(
            f"to prune tokens, {type(model).__name__}.forward must take a rule as its argument "
            "'tokens', and pass what it keeps to drop_tokens"
        )
    with hooks:
        yield


def add_keywords(module: nn.Module, **added: Any) -> AbstractContextManager:
    """Returns a context in which every call of a module is given these keyword arguments too."""
    return module.register_forward_pre_hook(
        lambda _, args, keywords: (args, keywords | added), with_kwargs=True
    )


@contextmanager
def override_arguments(
    layers: Sequence[SoftMoE], overrides: Callable[[SoftMoE, dict[str, Any]], dict[str, Any]]
) -> Iterator[None]:
    """Returns a context in which ``overrides`` maps a layer and its arguments to new ones."""

    def hook(layer: Any, args: tuple, keywords: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
        call = layer_arguments(args, keywords)
        return (), call | overrides(layer, call)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
        yield


def layer_arguments(args: tuple, keywords: dict[str, Any]) -> dict[str, Any]:
    """Returns the arguments in a call of a :class:`SoftMoE`, by name."""
    return {"mask": None} | dict(zip(("x", "mask", "top_k"), args, strict=False)) | keywords


def soft_moe_layers(model: nn.Module) -> list[SoftMoE]:
    modules = model.modules() if isinstance(model, nn.Module) else ()
    layers = [module for module in modules if isinstance(module, SoftMoE)]
    if not layers:
        raise ValueError(
            f"model must be a torch module with a SoftMoE layer; {type(model).__name__} has none"
        )
    return layers


def resolve_part(model: nn.Module, of: Part | None) -> Part:
    """Returns what to prune. An inserted layer's experts do too little work to be worth it."""
    soft_moe_layers(model)
    if of is None:
        return "tokens" if inserted_encoder(model) else "experts"
    check_choice(of, "of", PARTS)
    return of


def token_mask(call: dict[str, Any]) -> Tensor:
    """Returns which of the tokens in a call of a layer are not padding."""
    if call["mask"] is None:
        return call["x"].new_ones(call["x"].shape[:2], dtype=torch.bool)
    return call["mask"]


def class_labels(y: ArrayLike, logits: Tensor, name: str) -> Tensor:
    """Returns one class for each row of logits, as a tensor beside them."""
    labels = as_labels(y)
    check_rows(labels, name, len(logits))
    codes = class_codes(labels, ClassForecast.from_logits(logits.log_softmax(1)))
    require(codes >= 0, np.full(len(codes), IGNORED), name, "a class in every row")
    return torch.as_tensor(codes, device=logits.device)


def model_arguments(x: Batch, keywords: Mapping[str, Any]) -> tuple[tuple, dict[str, Any]]:
    """Returns a model's positional and keyword arguments, leaving out the labels of a batch."""
    if x is not None and not isinstance(x, Mapping):
        return (x,), dict(keywords)
    return (), {name: v for name, v in {**(x or {}), **keywords}.items() if name != "labels"}


def logits_of(output: Any) -> Tensor:
    """Returns a model's output, or the logits in it, where Hugging Face's models put them."""
    if isinstance(output, Tensor):
        return output
    if isinstance(output, Mapping):
        return output.get("logits", output)
    return output[0] if isinstance(output, tuple) else output


class Inputs:
    """A model's input and its keyword tensors, such as a mask, indexed and batched together."""

    def __init__(self, x: Batch, keywords: Mapping[str, Tensor], batch_size: int) -> None:
        self.labels = x.get("labels") if isinstance(x, Mapping) else None
        self.args, self.keywords = model_arguments(x, keywords)
        named = dict(zip(["x"], self.args, strict=False)) | self.keywords or {"x": x}
        for name, values in named.items():
            if not isinstance(values, Tensor) or values.ndim == 0 or len(values) == 0:
                raise ValueError(
                    f"{name} must be a tensor with at least one row, not {describe(values)}"
                    + ("; tokenize with return_tensors='pt'" if name == "input_ids" else "")
                )
        self.rows = len(next(iter(named.values())))
        self.batch_size = as_count(batch_size, "batch_size")
        for name, values in named.items():
            check_rows(values, name, self.rows)

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, rows: Tensor | slice) -> "Inputs":
        def take(values: Tensor) -> Tensor:
            return values[rows.to(values.device) if isinstance(rows, Tensor) else rows]

        keywords = {name: take(values) for name, values in self.keywords.items()}
        return Inputs(take(self.args[0]) if self.args else None, keywords, self.batch_size)

    def batches(self) -> Iterator["Inputs"]:
        if len(self) <= self.batch_size:
            return iter([self])
        return (self[i : i + self.batch_size] for i in range(0, len(self), self.batch_size))

    def logits(self, model: nn.Module) -> Tensor:
        outputs = [evaluate(model, len(b), *b.args, **b.keywords) for b in self.batches()]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def batched_logits(model: nn.Module, x: Batch, keywords: dict, batch_size: int) -> Tensor:
    """Returns :meth:`Inputs.logits`. One batch of one tensor skips what would slow a tiny model."""
    if isinstance(x, Tensor) and not keywords and x.ndim and 0 < x.shape[0] <= batch_size:
        return evaluate(model, x.shape[0], x)
    return Inputs(x, keywords, batch_size).logits(model)


def evaluate(model: nn.Module, rows: int, /, *args: Tensor, **keywords: Tensor) -> Tensor:
    """Returns one batch's logits, computed in evaluation mode; the mode is then restored."""
    training, device = [], None
    for module in model.modules():  # once: parameters() would walk the model again, and slowly
        if module.training:
            training.append(module)
        if device is None and isinstance(module, SoftMoE):
            device = module.phi.device
    if training:
        model.eval()
    try:
        keywords = {name: values.to(device) for name, values in keywords.items()}
        with torch.no_grad():
            output = model(*[x.to(device) for x in args], **keywords)
    finally:
        for module in training:
            module.training = True
    return _validate_logits(logits_of(output), rows)


def _validate_logits(logits: Tensor, rows: int) -> Tensor:
    if not isinstance(logits, Tensor) or logits.shape[:-1] != (rows,) or logits.shape[1] < 2:
        raise ValueError(
            f"model must return logits of shape ({rows}, classes), for two or more classes, "
            f"not {describe(logits)}"
        )
    # The sum is the quickest test, but may overflow where every logit is finite.
    if not (math.isfinite(logits.sum().item()) or logits.isfinite().all()):
        raise ValueError("model returned logits that are not finite; look for NaN in x")
    return logits

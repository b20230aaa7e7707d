"""The time that a computation should take, from a count of its operations and not from a clock."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry, sdpa_flop_count

aten = torch.ops.aten
LOOKUPS = (aten.embedding, aten.gather, aten.index, aten.index_select)  # read what they return
SCATTERS = (aten.index_copy_, aten.index_put_, aten.scatter_)  # write what they are given


class Work(NamedTuple):
    calls: float
    flops: float  # in matrix products, convolutions and attention
    elements: float  # read or written


# Seconds for each. Only the ratios matter, and they are rough: the pruner leaves a margin.
CPU, GPU = Work(2e-5, 1.5e-11, 7e-10), Work(2e-5, 3e-14, 3e-12)


def estimated_seconds(call: Callable[[], object], device: torch.device) -> float:
    """Runs ``call``, and returns its cost on a typical processor of the device's kind."""
    with _Counter() as counter:
        call()
    prices = CPU if device.type == "cpu" else GPU
    return sum(count * price for count, price in zip(counter.work, prices, strict=True))


class _Counter(TorchDispatchMode):
    work = Work(0, 0, 0)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with self:  # in inference mode, operations such as linear arrive whole
            if (output := func.decompose(*args, **kwargs)) is not NotImplemented:
                return output
        output = func(*args, **kwargs)
        calls, flops, elements = self.work
        if not (func.is_view or func.overloadpacket is aten._unsafe_view):
            flops += _flops(func.overloadpacket, args, kwargs, output)
            elements += _elements(func.overloadpacket, args, output)
        self.work = Work(calls + 1, flops, elements)
        return output


def _flops(operation: Any, args: Any, kwargs: Any, output: Any) -> int:
    if operation in flop_registry:
        return flop_registry[operation](*args, **kwargs, out_val=output)
    if operation is aten._scaled_dot_product_flash_attention_for_cpu:
        query, key, value = (part.shape for part in args[:3])
        return sdpa_flop_count(query, key, value)
    # A fused layer, such as an LSTM, applies each of its matrices to each row of its input.
    matrices = [t.numel() for t in _tensors(args) if isinstance(t, nn.Parameter) and t.ndim == 2]
    if len(matrices) < 2 or not isinstance(args[0], Tensor):
        return 0
    return 2 * sum(matrices) * args[0].numel() // args[0].size(-1)


def _elements(operation: Any, args: Any, output: Any) -> int:
    if operation in LOOKUPS:
        touched = [args[1:], output, output]
    elif operation in SCATTERS:
        touched = [args[1:], args[1:]]
    else:
        touched = [args, output]
    return sum(tensor.numel() for tensor in _tensors(touched))


def _tensors(values: Any) -> list[Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]

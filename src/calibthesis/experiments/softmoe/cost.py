"""The floating-point operations and the time that pruning saves."""

from collections.abc import Callable, Mapping, Sequence

import pandas as pd
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from calibthesis.experiments.shared.timing import seconds

Call = Callable[[], object]


@torch.no_grad()
def savings(
    full: Sequence[Call], pruned: Mapping[str, Call], repeats: int, device: torch.device
) -> pd.DataFrame:
    """The cost of the cheapest way to run the full model, over that of each pruned one.

    The calls are timed in turn, and their median times are compared.
    """
    unpruned = {f"full {i}": call for i, call in enumerate(full)}
    calls = {**unpruned, **pruned}
    flops = pd.Series({name: count_flops(call) for name, call in calls.items()})
    rounds = [{name: seconds(call, device) for name, call in calls.items()} for _ in range(repeats)]
    costs = pd.DataFrame({"arithmetic_ratio": flops, "time_ratio": pd.DataFrame(rounds).median()})
    ratios = costs.loc[list(unpruned)].min() / costs.loc[list(pruned)]
    return ratios.rename_axis("pruning").reset_index()


def count_flops(call: Call) -> int:
    """The operations in a call's matrix products. Attention is unfused, so that its own count."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()

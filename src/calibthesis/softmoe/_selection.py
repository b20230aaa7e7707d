"""Rules that turn shares of routing weight into a choice of experts or tokens."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from calibthesis._checks import as_count, as_number
from calibthesis._random import Seed, generator

Select: TypeAlias = Callable[[Tensor], Tensor]


def keep_top(k: int) -> Select:
    """Returns the top-k rule: it keeps each row's ``k`` largest shares, or all if it has fewer.

    A *rule* is any function from shares, shape ``(batch, n)``, to Booleans of the same shape.

    Example:
        >>> keep_top(2)(torch.tensor([[0.3, 0.1, 0.6]]))
        tensor([[ True, False,  True]])
    """
    k = as_count(k, "k", 0)

    def select(shares: Tensor) -> Tensor:
        best = shares.topk(min(k, shares.shape[1]), sorted=False).indices
        return torch.zeros_like(shares, dtype=torch.bool).scatter_(1, best, True)

    return select


def keep_mass(mass: float) -> Select:
    """Returns the top-p (nucleus) rule: it keeps each row's fewest shares that sum to ``mass``.

    Example:
        >>> keep_mass(0.7)(torch.tensor([[0.3, 0.1, 0.6], [0.1, 0.8, 0.1]]))
        tensor([[ True, False,  True],
                [False,  True, False]])
    """
    mass = as_number(mass, "mass", 0, 1)

    def select(shares: Tensor) -> Tensor:
        ranked, order = shares.sort(descending=True, stable=True)
        needed = (ranked.cumsum(1) - ranked < mass) | (mass == 1)  # 1 keeps all despite rounding
        return torch.zeros_like(needed).scatter_(1, order, needed)

    return select


def keep_random(k: int, *, random_state: Seed = 0) -> Select:
    """Returns the rule that keeps ``k`` at random, drawn afresh for each row and each call.

    Example:
        >>> keep_random(2)(torch.ones(3, 8)).sum(dim=1)
        tensor([2, 2, 2])
    """
    top, rng = keep_top(k), generator(random_state, "keep_random")
    return lambda shares: top(
        torch.as_tensor(rng.random(shares.shape, dtype="float32"), device=shares.device)
    )


def drop_tokens(x: Tensor, keep: Tensor) -> tuple[Tensor, Tensor | None]:
    """Returns sequences of only the kept tokens, in order, so that later layers do less work.

    Arguments:
        x: Shape ``(batch, tokens, dim)``.
        keep: Booleans, shape ``(batch, tokens)``. They should be false on any padding.

    Returns:
        The shorter sequences and their mask, which is ``None`` if all are equally long.

    Example:
        >>> x = torch.tensor([[[1.0], [2.0], [3.0]]])
        >>> drop_tokens(x, torch.tensor([[True, False, True]]))[0].flatten()
        tensor([1., 3.])
    """
    check_booleans(keep, "keep", x.shape[:2])
    indices, real = kept_indices(keep)
    return x.take_along_dim(indices[..., None], dim=1), None if real.all() else real


def kept_indices(keep: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each row's kept indices in order, padded to the longest row, and their mask."""
    width = int(keep.sum(1).max()) if len(keep) else 0
    priority = torch.arange(keep.shape[1], 0, -1, device=keep.device)
    kept, indices = (keep * priority).topk(width)
    return indices, kept > 0


def check_booleans(values: Tensor, name: str, shape: tuple[int, ...]) -> None:
    if not isinstance(values, Tensor) or values.dtype != torch.bool or values.shape != shape:
        raise ValueError(
            f"{name} must be a Boolean tensor of shape {tuple(shape)}, not {describe(values)}"
        )


def describe(values: object) -> str:
    """Returns a tensor's dtype and shape, or any other value's type, for an error message."""
    if isinstance(values, Tensor):
        return f"{values.dtype} of shape {tuple(values.shape)}"
    return f"a {type(values).__name__}"

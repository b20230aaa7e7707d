"""The Soft MoE layer."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn

from calibthesis._checks import as_count, check_choice
from calibthesis._random import Seed
from calibthesis._training.device import readable
from calibthesis._training.seeding import seeded
from calibthesis.softmoe._experts import Experts
from calibthesis.softmoe._selection import Select, check_booleans, describe, keep_top, kept_indices

Part: TypeAlias = Literal["experts", "tokens"]
PARTS: tuple[Part, Part] = ("experts", "tokens")
LEAST_WORK = 2**26  # multiply-adds on a CPU, below which running every expert is faster


class SoftMoE(nn.Module):
    r"""A soft mixture of experts: each expert sees an average of the tokens, in each of its slots.

    .. math:: L = X\Phi, \qquad D = \operatorname{softmax}_{\text{tokens}} L, \qquad
        C = \operatorname{softmax}_{\text{slots}} L, \qquad
        \operatorname{sMoE}(X) = C \tilde Y, \qquad \tilde Y_j = f_j\big((D^\top X)_j\big)

    With ``normalize=False`` and one slot per expert, this is Eq. 3.1 and Definition 1 of the thesis
    proposal. Every output depends on every token, so the layer is not causal.

    References:
        Puigcerver, Riquelme, Mustafa and Houlsby (2024), arXiv:2308.00951.

    Arguments:
        dim: The embedding dimension of a token.
        num_experts: The number of two-layer MLPs :math:`f_j`.
        slots_per_expert: Consecutive columns of :math:`\Phi` that one expert owns.
        hidden_dim: Each expert's hidden width; by default ``4 * dim``.
        normalize: Makes :math:`L` the cosine similarity of tokens and columns, times a learned
            ``scale`` that starts at 1. The slots still average the tokens as given.
        activation: The experts' elementwise nonlinearity.
        random_state: Seeds the weights. By default they come from torch's generator, like those of
            any layer, so that stacked layers differ.

    Example:
        >>> layer, x = SoftMoE(8, num_experts=4), torch.ones(2, 5, 8)
        >>> layer(x).shape, layer(x, top_k=2).shape
        (torch.Size([2, 5, 8]), torch.Size([2, 5, 8]))
    """

    temperatures: Tensor

    def __init__(
        self,
        dim: int,
        num_experts: int,
        slots_per_expert: int = 1,
        hidden_dim: int | None = None,
        normalize: bool = True,
        *,
        activation: Callable[[Tensor], Tensor] = nn.functional.gelu,
        random_state: Seed = None,
    ) -> None:
        super().__init__()
        self.dim = as_count(dim, "dim")
        self.num_experts = as_count(num_experts, "num_experts")
        self.slots_per_expert = as_count(slots_per_expert, "slots_per_expert")
        self.hidden_dim = as_count(4 * dim if hidden_dim is None else hidden_dim, "hidden_dim")
        self.normalize = normalize
        with seeded(self, random_state):
            self.phi = nn.Parameter(torch.randn(dim, num_experts * slots_per_expert) / dim**0.5)
            self.scale = nn.Parameter(torch.ones(())) if normalize else None
            self.experts = Experts(num_experts, dim, self.hidden_dim, activation)
            self.register_buffer("temperatures", torch.ones(len(PARTS), 2))

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        top_k: int | None = None,
        *,
        select: Select | None = None,
    ) -> Tensor:
        r"""Returns a new value for each token, and zeros for padding.

        The rows of :math:`\tilde Y` of a pruned expert count as zero, and :math:`C` is not
        renormalised. It is skipped where that saves time, at the cost of one GPU synchronisation.
        In a small layer or batch, or under ``torch.compile``, all experts run, with static shapes.

        Arguments:
            x: Tokens, shape ``(batch, tokens, dim)``.
            mask: True on real tokens, shape ``(batch, tokens)``.
            top_k: Runs, for each input, only this many experts: those of greatest :meth:`shares`.
            select: In place of ``top_k``, any rule such as :func:`keep_mass`.
        """
        if top_k is not None:
            if select is not None:
                raise ValueError("give top_k or select, not both")
            if as_count(top_k, "top_k") > self.num_experts:
                raise ValueError(f"top_k is {top_k}, but there are {self.num_experts} experts")
        x, logits = self._tokens_and_logits(x, mask)
        combine = routing_softmax(logits, mask, "experts")
        if top_k is not None or select is not None:
            keep = self._select_experts(logits, mask, combine, top_k, select)
            if self._sparse_is_faster(x) and not (cpu_keep := keep.cpu()).all():
                return self._sparse_forward(x, logits, mask, combine, cpu_keep)
            if self.slots_per_expert > 1:
                keep = keep.repeat_interleave(self.slots_per_expert, 1)
            combine = combine * keep.unsqueeze(1).to(combine.dtype)
        return self._mix(x, routing_softmax(logits, mask, "tokens"), combine)

    def route(self, x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Returns the dispatch weights :math:`D` and the combine weights :math:`C`.

        Each has shape ``(batch, tokens, slots)``, and is zero on padding.

        Example:
            >>> dispatch, combine = SoftMoE(8, 2).route(torch.zeros(1, 4, 8))
            >>> dispatch[0, 0].tolist(), combine[0, 0].tolist()
            ([0.25, 0.25], [0.5, 0.5])
        """
        _, logits = self._tokens_and_logits(x, mask)
        return routing_softmax(logits, mask, "tokens"), routing_softmax(logits, mask, "experts")

    def shares(self, x: Tensor, mask: Tensor | None = None, *, of: Part = "experts") -> Tensor:
        r"""Returns each expert's share of the combine weight, or each token's of the dispatch.

        .. math:: p_j \propto \Big( \sum_i C_{ij}(L / T) \Big)^{1/U}, \qquad
            q_i \propto \Big( \sum_j D_{ij}(L / T') \Big)^{1/U'}

        The buffer ``temperatures`` holds :math:`((T, U), (T', U'))`, which are 1 until
        :func:`calibrate_routing` fits them. They steer pruning, and never change the unpruned
        output. Shares have shape ``(batch, experts)`` or ``(batch, tokens)``, and no gradient.

        Example:
            >>> SoftMoE(8, 2).shares(torch.zeros(1, 4, 8), of="tokens")
            tensor([[0.2500, 0.2500, 0.2500, 0.2500]])
        """
        check_choice(of, "of", PARTS)
        _, logits = self._tokens_and_logits(x, mask)
        return self._shares(logits, mask, of)

    def extra_repr(self) -> str:
        names = "dim", "num_experts", "slots_per_expert", "hidden_dim", "normalize"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _tokens_and_logits(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns the tokens, with padding (even NaN) set to zero, and their routing logits."""
        valid_shape = isinstance(x, Tensor) and x.ndim == 3 and x.shape[2] == self.dim
        if not (valid_shape and x.is_floating_point()):
            raise ValueError(
                f"x must be a floating-point tensor of shape (batch, tokens, {self.dim}), "
                f"not {describe(x)}"
            )
        if mask is not None:
            check_booleans(mask, "mask", x.shape[:2])
            x = x.masked_fill(~mask[..., None], 0)
        if self.scale is None:
            return x, x @ self.phi
        columns = self.phi * (self.scale * _inverse_norm(self.phi, 0))
        return x, (x @ columns) * _inverse_norm(x, 2)

    def _mix(self, x: Tensor, dispatch: Tensor, combine: Tensor) -> Tensor:
        slots = (dispatch.mT @ x).unflatten(1, (self.num_experts, self.slots_per_expert))
        return combine @ self.experts(slots).flatten(1, 2)

    def _shares(self, logits: Tensor, mask: Tensor | None, of: Part) -> Tensor:
        logit_temperature, share_temperature = self.temperatures[PARTS.index(of)]
        shares = (self._log_mass(logits, mask, of, logit_temperature) / share_temperature).softmax(
            1
        )
        return shares * mask if of == "tokens" and mask is not None else shares

    def _log_mass(
        self, logits: Tensor, mask: Tensor | None, of: Part, temperature: Tensor | float
    ) -> Tensor:
        """Returns the log of each expert's total combine weight, or each token's dispatch."""
        upcast = logits.detach().to(torch.promote_types(logits.dtype, torch.float32))
        mass = routing_softmax(upcast / temperature, mask, of)
        return (
            (self._mass_per_expert(mass) if of == "experts" else mass.sum(2)).clamp_min(1e-30).log()
        )

    def _mass_per_expert(self, combine: Tensor) -> Tensor:
        mass, slots = combine.sum(1), self.slots_per_expert
        return mass if slots == 1 else mass.unflatten(1, (-1, slots)).sum(2)

    def _select_experts(
        self, logits: Tensor, mask: Tensor | None, combine: Tensor, k: int | None, rule: Any
    ) -> Tensor:
        """Returns the mask of experts to keep, shape (batch, experts), by top-k or by the rule."""
        if k is None:
            keep = rule(self._shares(logits, mask, "experts"))
            check_booleans(keep, "what select returns", (len(logits), self.num_experts))
            return keep
        # At T = 1 the combine weights rank the experts as the shares do, which saves a softmax.
        reusable = combine.is_cpu and combine.dtype.itemsize >= 4 and readable(combine)
        if reusable and self.temperatures.tolist()[0][0] == 1:
            return keep_top(k)(self._mass_per_expert(combine))
        return keep_top(k)(self._shares(logits, mask, "experts"))

    def _sparse_is_faster(self, x: Tensor) -> bool:
        """Returns whether skipping experts should save more than sorting their slots costs."""
        rows = len(x) * self.slots_per_expert + 16  # reading a weight costs about 16 uses of it
        multiply_adds = rows * self.num_experts * self.dim * (self.hidden_dim + 64)
        return readable(x) and multiply_adds >= LEAST_WORK * (1 if x.is_cpu else 256)

    def _sparse_forward(
        self, x: Tensor, logits: Tensor, mask: Tensor | None, combine: Tensor, keep: Tensor
    ) -> Tensor:
        """Returns the output, computing only the kept experts' slots. ``keep`` is on the CPU."""
        chosen, _ = kept_indices(keep)
        offsets = torch.arange(self.slots_per_expert, device=keep.device)
        columns = (chosen[..., None] * self.slots_per_expert + offsets).to(x.device)
        index = columns.flatten(1)[:, None].expand(-1, x.shape[1], -1)
        dispatch = routing_softmax(logits.gather(2, index), mask, "tokens")
        slots = (dispatch.mT @ x).unflatten(1, columns.shape[1:])
        return combine.gather(2, index) @ self.experts.run_chosen(slots, chosen, keep).flatten(1, 2)


def routing_softmax(logits: Tensor, mask: Tensor | None, over: Part) -> Tensor:
    """Returns dispatch weights (over tokens) or combine weights (over slots), zero on padding."""
    axis = 1 if over == "tokens" else 2
    if mask is None:
        return logits.softmax(axis)
    real = mask[..., None]
    return logits.masked_fill(~real, torch.finfo(logits.dtype).min).softmax(axis) * real


def _inverse_norm(vectors: Tensor, axis: int) -> Tensor:
    dtype = torch.promote_types(vectors.dtype, torch.float32)  # squares overflow half precision
    norm = torch.linalg.vector_norm(vectors, dim=axis, keepdim=True, dtype=dtype)
    return (norm.square() + 1e-6).rsqrt().to(vectors.dtype)

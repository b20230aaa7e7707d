"""A small vision transformer, with Soft MoE layers or dense ones."""

import torch
from torch import Tensor, nn

from calibthesis._checks import as_count
from calibthesis._random import Seed
from calibthesis._training.seeding import seeded
from calibthesis.softmoe._layer import SoftMoE
from calibthesis.softmoe._selection import Select, describe, drop_tokens


def patchify(images: Tensor, size: int) -> Tensor:
    """Returns images as sequences of flattened square patches, in row-major order.

    Arguments:
        images: Shape ``(batch, channels, height, width)``.
        size: The side of a patch, which must divide the height and the width.

    Returns:
        Shape ``(batch, patches, channels * size * size)``.

    Example:
        >>> patchify(torch.arange(8).view(1, 1, 2, 4), 2)
        tensor([[[0, 1, 4, 5],
                 [2, 3, 6, 7]]])
    """
    size = as_count(size, "size")
    if images.ndim != 4 or images.shape[2] % size or images.shape[3] % size:
        raise ValueError(
            f"images must have shape (batch, channels, height, width), with sides that are "
            f"multiples of {size}, but have shape {tuple(images.shape)}"
        )
    patches = images.unfold(2, size, size).unfold(3, size, size)
    return patches.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)


class VisionTransformer(nn.Module):
    """A pre-norm vision transformer (ViT) with :class:`SoftMoE` layers and mean pooling.

    Arguments:
        image_size: The side of a square image.
        patch_size: The side of a patch.
        num_classes: The number of logits.
        num_experts: Experts in each block, with one slot each. ``None`` gives the dense
            transformer, which runs one MLP of the same shape on every token.
        channels: 1 for greyscale, 3 for colour.
        dim: The embedding dimension.
        depth: The number of blocks.
        heads: Attention heads, which share ``dim`` equally.
        hidden_dim: The hidden width of each expert or dense MLP; by default ``4 * dim``.
        normalize: As in :class:`SoftMoE`.
        random_state: As in :class:`SoftMoE`.

    Example:
        >>> from calibthesis.softmoe import keep_top
        >>> model, images = VisionTransformer(28, 7, 10, num_experts=16), torch.ones(2, 1, 28, 28)
        >>> model(images, top_k=4, tokens=keep_top(8)).shape
        torch.Size([2, 10])
    """

    def __init__(
        self,
        image_size: int,
        patch_size: int,
        num_classes: int,
        *,
        num_experts: int | None = 16,
        channels: int = 1,
        dim: int = 64,
        depth: int = 2,
        heads: int = 4,
        hidden_dim: int | None = None,
        normalize: bool = True,
        random_state: Seed = None,
    ) -> None:
        super().__init__()
        if as_count(image_size, "image_size") % as_count(patch_size, "patch_size"):
            raise ValueError(f"patch_size, {patch_size}, must divide image_size, {image_size}")
        if as_count(dim, "dim") % as_count(heads, "heads"):
            raise ValueError(f"heads, {heads}, must divide dim, {dim}")
        hidden_dim = as_count(4 * dim if hidden_dim is None else hidden_dim, "hidden_dim")
        self.shape = (as_count(channels, "channels"), image_size, image_size)
        self.patch_size, self.num_experts = patch_size, num_experts

        def feed_forward() -> nn.Module:
            if num_experts is not None:
                return SoftMoE(dim, num_experts, 1, hidden_dim, normalize)
            return nn.Sequential(nn.Linear(dim, hidden_dim), nn.GELU(), nn.Linear(hidden_dim, dim))

        with seeded(self, random_state):
            self.embed = nn.Linear(channels * patch_size**2, dim)
            self.positions = nn.Parameter(0.2 * torch.randn((image_size // patch_size) ** 2, dim))
            self.blocks = nn.ModuleList(
                _Block(dim, heads, feed_forward()) for _ in range(as_count(depth, "depth"))
            )
            self.norm = nn.LayerNorm(dim)
            self.head = nn.Linear(dim, as_count(num_classes, "num_classes"))

    def forward(
        self, images: Tensor, *, top_k: int | None = None, tokens: Select | None = None
    ) -> Tensor:
        """Returns logits, shape ``(batch, num_classes)``.

        Arguments:
            images: Shape ``(batch, channels, image_size, image_size)``.
            top_k: The experts to run in each block, for each image.
            tokens: A rule such as :func:`keep_top`, applied to the first router's shares of the
                tokens. Those not kept leave the sequence there, and cost nothing afterwards.
        """
        valid_shape = isinstance(images, Tensor) and images.shape[1:] == self.shape
        if not (valid_shape and images.is_floating_point()):
            shape = "(batch, {}, {}, {})".format(*self.shape)
            raise ValueError(
                f"images must be a floating-point tensor of shape {shape}, not {describe(images)}"
            )
        if self.num_experts is None and (top_k is not None or tokens is not None):
            raise ValueError("a dense transformer has no router, so it takes no top_k or tokens")
        x, mask = self.embed(patchify(images, self.patch_size)) + self.positions, None
        for index, block in enumerate(self.blocks):
            x, mask = block(x, mask, top_k, tokens if index == 0 else None)
        if mask is None:
            return self.head(self.norm(x.sum(1) / max(x.shape[1], 1)))
        real = mask[..., None]
        return self.head(self.norm((x * real).sum(1) / real.sum(1).clamp_min(1)))


class _Block(nn.Module):
    """A pre-norm transformer block, which can drop tokens before its Soft MoE layer."""

    def __init__(self, dim: int, heads: int, feed_forward: nn.Module) -> None:
        super().__init__()
        self.heads, self.feed_forward = heads, feed_forward
        self.attention_norm, self.norm = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.project_in, self.project_out = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)

    def forward(
        self, x: Tensor, mask: Tensor | None, top_k: int | None, tokens: Select | None
    ) -> tuple[Tensor, Tensor | None]:
        x = x + self._self_attention(self.attention_norm(x), mask)
        if not isinstance(self.feed_forward, SoftMoE):
            return x + self.feed_forward(self.norm(x)), mask
        if tokens is not None:
            keep = tokens(self.feed_forward.shares(self.norm(x), mask, of="tokens"))
            x, mask = drop_tokens(x, keep if mask is None else keep & mask)
        return x + self.feed_forward(self.norm(x), mask, top_k), mask

    def _self_attention(self, x: Tensor, mask: Tensor | None) -> Tensor:
        query, key, value = (
            self.project_in(x).unflatten(2, (3 * self.heads, -1)).transpose(1, 2).chunk(3, 1)
        )
        attention_mask = None if mask is None else mask[:, None, None]
        attended = nn.functional.scaled_dot_product_attention(query, key, value, attention_mask)
        return self.project_out(attended.transpose(1, 2).flatten(2))

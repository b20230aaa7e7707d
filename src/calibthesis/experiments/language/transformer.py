"""Two models, each from tokens of shape (batch, context) to the next token's logits."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from calibthesis._checks import Array
from calibthesis._training.seeding import torch_seed
from calibthesis.data.pretrained import Pretrained

HEAD_SCALE = 0.4  # of the unit vectors that an output layer may start from
ROTARY_BASE = 100  # the usual 10,000 is for far longer contexts


class Transformer(nn.Module):
    """A small causal transformer. It starts by forecasting each token's frequency in ``counts``."""

    def __init__(self, counts: Array, width: int, layers: int, seed: int) -> None:
        super().__init__()
        with torch_seed(seed):
            self.tokens = nn.Parameter(torch.randn(len(counts), width) / 4)
            self.blocks = nn.Sequential(*(_Block(width) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Parameter(torch.zeros(len(counts), width))
        self.bias = nn.Parameter(torch.tensor(counts + 1.0).float().log())

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = nn.functional.embedding(tokens, self.tokens)
        return nn.functional.linear(self.norm(self.blocks(hidden)), self.head, self.bias)

    @torch.no_grad()
    def start_from(self, vectors: Array) -> None:
        """Puts unit vectors, suitably scaled, in the first columns of the embeddings and head."""
        start = torch.tensor(vectors[:, : self.head.shape[1]])
        columns = start.shape[1]
        self.tokens[:, :columns] = start * columns**0.5 / 4
        self.head[:, :columns] = start * HEAD_SCALE


class _Block(nn.Module):
    """Starts as the identity, so that a short run is not spent on undoing noise."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(1, width // 32)
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.projection, down = nn.Linear(width, width), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.ReLU(), down)
        for weight in (*self.projection.parameters(), *down.parameters()):
            nn.init.zeros_(weight)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, key = _rotated(query), _rotated(key)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def _rotated(x: Tensor) -> Tensor:
    """Rotary position embedding: each pair of coordinates turns with the position."""
    first, second = x.chunk(2, -1)
    positions, pairs = (torch.arange(n, device=x.device) for n in first.shape[-2:])
    angles = positions[:, None] / ROTARY_BASE ** (pairs / len(pairs))
    cos, sin = angles.cos().to(x), angles.sin().to(x)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


class FineTuned(nn.Module):
    """A copy of a pretrained model, all of whose weights are trained."""

    def __init__(self, model: Pretrained) -> None:
        super().__init__()
        self.model = deepcopy(model.language_model()).requires_grad_()

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(tokens, use_cache=False).logits

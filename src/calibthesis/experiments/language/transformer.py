"""Two models of the next token. Each returns the hidden states for its ``head`` and ``bias``."""

import torch
from torch import Tensor, nn

from calibthesis._checks import Array
from calibthesis._training.device import resolve_device
from calibthesis._training.seeding import torch_seed
from calibthesis.data.pretrained import Pretrained


class Transformer(nn.Module):
    """A small causal transformer. It starts by forecasting each token's frequency in ``counts``."""

    def __init__(self, counts: Array, context: int, width: int, layers: int, seed: int) -> None:
        super().__init__()
        with torch_seed(seed):
            self.tokens = nn.Parameter(torch.randn(len(counts), width) / 4)
            self.positions = nn.Parameter(torch.randn(context, width) / 16)
            self.blocks = nn.Sequential(*(_Block(width) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Parameter(torch.zeros(len(counts), width))
        self.bias = nn.Parameter(torch.tensor(counts + 1.0).float().log())

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = nn.functional.embedding(tokens, self.tokens) + self.positions[: tokens.shape[1]]
        return self.norm(self.blocks(hidden))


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
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class AdaptedModel(nn.Module):
    """A small network that corrects a pretrained model's last hidden state, and a bias.

    It reads what :func:`last_states` stored. The output layer is frozen, and cut to ``tokens``.
    """

    head: Tensor

    def __init__(self, model: Pretrained, tokens: Array, width: int, seed: int) -> None:
        super().__init__()
        self.register_buffer("head", model.language_model().get_output_embeddings().weight[tokens])
        self.bias = nn.Parameter(torch.zeros(len(tokens)))
        with torch_seed(seed):
            self.down = nn.Linear(self.head.shape[1], width)
        self.up = nn.Parameter(torch.zeros(width, self.head.shape[1]))

    def forward(self, states: Tensor) -> Tensor:
        clipped = states.float().clamp(-3, 3)  # a few huge coordinates would drown the rest
        return states + nn.functional.gelu(self.down(clipped)) @ self.up


def last_states(model: Pretrained, device: str, windows: Array) -> Array:
    """The pretrained model's last hidden states for these windows, in half precision."""
    body = model.language_model(resolve_device(device)).base_model
    batches = torch.tensor(windows, device=body.device).split(32)
    return torch.cat([body(batch, use_cache=False)[0].half().cpu() for batch in batches]).numpy()

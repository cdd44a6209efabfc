"""A transformer block in Megatron-LM's layout: pre-LayerNorm, with one projection for queries, keys and values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .model import Model
from .torch_job import Step, TorchOptions, torch_step


@dataclass
class Options(TorchOptions):
    hidden_size: int = 1024
    heads: int = 16
    sequence_length: int = 512
    # If given, a projection to this many logits follows. A size that is not a multiple of 8 is slow on tensor cores.
    vocab_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden_size % self.heads:
            raise ValueError("hidden_size must be a multiple of heads")


MODEL = Model(__file__, "one Megatron-style GPT block, 1,024 wide, on 512 tokens", ("torch", "numpy"), Options)


def build(**params: Any) -> Step:
    import torch
    from torch import nn

    options = Options(**params)
    width, heads, length, batch = options.hidden_size, options.heads, options.sequence_length, options.batch_size or 1

    class Block(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
            self.join = nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )
            self.head = nn.Linear(width, options.vocab_size, bias=False) if options.vocab_size else nn.Sequential()
            self.register_buffer("mask", torch.full((length, length), -1e4).triu(1))

        def forward(self, x: Any) -> Any:
            query, key, value = self.project(x).view(length, batch * heads, -1).transpose(0, 1).chunk(3, -1)
            scores = torch.baddbmm(self.mask, query, key.transpose(1, 2), alpha=(width // heads) ** -0.5)
            x = x + self.join(torch.bmm(scores.softmax(-1), value).transpose(0, 1).reshape(length, batch, width))
            return self.head(x + self.mlp(x))

    torch.manual_seed(0)
    return torch_step(Block(), {"x": torch.randn(length, batch, width)}, options)

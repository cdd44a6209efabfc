"""One matrix multiplication. Training adds the two multiplications that compute the gradients."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .model import Model
from .torch_job import Step, TorchOptions, torch_step


@dataclass
class Options(TorchOptions):
    m: int = 1024
    n: int = 1024
    k: int = 1024


MODEL = Model(__file__, "the product of an m × k and a k × n matrix, 1,024 each", ("torch", "numpy"), Options)


def build(**params: Any) -> Step:
    import torch
    from torch import nn

    options = Options(**params)
    batch = [options.batch_size] if options.batch_size else []

    class Product(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.left = nn.Parameter(torch.randn(*batch, options.m, options.k) / options.k**0.5)
            self.right = nn.Parameter(torch.randn(*batch, options.k, options.n))

        def forward(self) -> Any:
            return self.left @ self.right

    torch.manual_seed(0)
    return torch_step(Product(), {}, options)

"""A convolutional autoencoder under autocast. It shows when a CPU lacks fast kernels for 16-bit types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .model import Model
from .torch_job import Step, TorchOptions, torch_step


@dataclass
class Options(TorchOptions):
    autocast: bool = True
    image_size: int = 64


MODEL = Model(
    __file__, "a convolutional autoencoder under autocast, on 8 images of 64 × 64", ("torch", "numpy"), Options
)


def build(**params: Any) -> Step:
    import torch
    from torch import nn

    options = Options(**params)
    torch.manual_seed(0)
    widths = [(3, 32), (32, 64), (64, 128)]
    encoder = [layer for narrow, wide in widths for layer in (nn.Conv2d(narrow, wide, 4, 2, 1), nn.ReLU())]
    decoder = [
        layer for narrow, wide in widths[::-1] for layer in (nn.ConvTranspose2d(wide, narrow, 4, 2, 1), nn.ReLU())
    ]
    images = torch.rand(options.batch_size or 8, 3, options.image_size, options.image_size)
    return torch_step(nn.Sequential(*encoder, *decoder[:-1], nn.Sigmoid()), {"input": images}, options)

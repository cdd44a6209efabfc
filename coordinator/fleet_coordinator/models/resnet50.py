"""ResNet-50, with the stride on its 3×3 convolutions. Torchvision is avoided, as its version must match torch's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .model import Model
from .torch_job import Step, TorchOptions, torch_step


@dataclass
class Options(TorchOptions):
    image_size: int = 224


MODEL = Model(__file__, "ResNet-50 on images of 224 × 224, 8 at a time", ("torch", "numpy"), Options)


def build(**params: Any) -> Step:
    import torch
    from torch import nn

    def convolution(before: int, after: int, size: int, stride: int = 1) -> list[Any]:
        return [nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after)]

    class Bottleneck(nn.Module):  # type: ignore[misc]
        def __init__(self, before: int, width: int, stride: int) -> None:
            super().__init__()
            self.body = nn.Sequential(
                *(*convolution(before, width, 1), nn.ReLU(True)),
                *(*convolution(width, width, 3, stride), nn.ReLU(True)),
                *convolution(width, 4 * width, 1),
            )
            self.shortcut = nn.Sequential(*(convolution(before, 4 * width, 1, stride) if before != 4 * width else ()))

        def forward(self, x: Any) -> Any:
            return torch.relu_(self.body(x) + self.shortcut(x))

    options = Options(**params)
    torch.manual_seed(0)
    layers, channels = [*convolution(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            layers.append(Bottleneck(channels, width, 2 if block == 0 and width > 64 else 1))
            channels = 4 * width
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))
    images = torch.randn(options.batch_size or 8, 3, options.image_size, options.image_size)
    return torch_step(model, {"input": images}, options)

"""The params that all torch models share, and the step that they time."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Callable

_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


@dataclass
class TorchOptions:
    mode: str = "eval"
    # None takes the model's own default.
    batch_size: int | None = None
    # None is float32 on a CPU and float16 on a GPU.
    dtype: str | None = None
    device: str = "cpu"
    # true and "inductor" mean the same.
    compile: bool | str = False
    freezing: bool = False

    def __post_init__(self) -> None:
        self.dtype = _DTYPES.get(str(self.dtype), self.dtype) or ("float32" if self.device == "cpu" else "float16")
        rules = {
            'mode must be "eval" or "train"': self.mode in ("eval", "train"),
            "batch_size must be a whole number from 1 on": self.batch_size is None
            or (type(self.batch_size) is int and self.batch_size > 0),
            'dtype must be "float32", "float16" or "bfloat16"': self.dtype in _DTYPES.values(),
            'device must be "cpu", "cuda" or "cuda:N"': re.fullmatch(r"cpu|cuda(:\d+)?", str(self.device)),
            'compile must be true, false or "inductor"': isinstance(self.compile, bool) or self.compile == "inductor",
            "freezing must be true or false": isinstance(self.freezing, bool),
            "freezing needs compile = true": self.compile or not self.freezing,
            'freezing needs mode = "eval"': self.mode == "eval" or not self.freezing,
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(rule)


def torch_step(model: Any, inputs: dict[str, Any], options: TorchOptions) -> Callable[[], Any]:
    """One inference, which returns the logits, or one step of Adam, which returns the loss.

    torch.compile is lazy, so compiling falls into the first call.
    """
    import torch

    if options.device != "cpu":
        if not torch.cuda.is_available():
            raise RuntimeError(f"torch {torch.__version__} finds no CUDA device on this host")
        torch.cuda.set_device(int(options.device.partition(":")[2] or 0))
    model = model.to(options.device, getattr(torch, str(options.dtype))).train(options.mode == "train")
    inputs = {name: tensor.to(options.device) for name, tensor in inputs.items()}
    forward = model
    if options.compile:
        from torch._inductor import config

        if options.freezing:
            config.freezing = True
            config.cpp.weight_prepack = True
        forward = torch.compile(model, backend="inductor")

    def infer() -> Any:
        with torch.no_grad():
            return forward(**inputs).logits

    if options.mode == "eval":
        return infer
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001)

    def train() -> Any:
        optimizer.zero_grad()
        loss = forward(**inputs).loss
        loss.backward()
        optimizer.step()
        return loss.detach()

    return train

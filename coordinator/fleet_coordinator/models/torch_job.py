"""The params that all torch models share, and the step that they time."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, fields
from typing import Any, Callable, Dict, Union

_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}

# What a workload function returns: a callable to time, or a dict of named phases.
Step = Union[Callable[[], Any], Dict[str, Callable[[], Any]]]


@dataclass
class TorchOptions:
    mode: str = "eval"
    # None takes the model's own default.
    batch_size: int | None = None
    # None means float32 on a CPU and float16 on a GPU.
    dtype: str | None = None
    # If true, the weights stay in float32, and torch.autocast applies `dtype` to the ops.
    autocast: bool = False
    device: str = "cpu"
    # true and "inductor" mean the same.
    compile: bool | str = False
    freezing: bool = False

    def __post_init__(self) -> None:
        self.dtype = _DTYPES.get(str(self.dtype), self.dtype) or ("float32" if self.device == "cpu" else "float16")
        rules = {
            'mode must be "eval" or "train"': self.mode in ("eval", "train"),
            "autocast must be true or false": isinstance(self.autocast, bool),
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
        # Every integer param, also of a subclass, is a size.
        for name in (field.name for field in fields(self) if field.type in ("int", "int | None")):
            size = getattr(self, name)
            if size is not None and not (type(size) is int and size > 0):
                raise ValueError(f"{name} must be a positive whole number")


def torch_step(
    model: Any,
    inputs: dict[str, Any],
    options: TorchOptions,
    result_of: Callable[[Any], Any] = lambda output: output,
    loss_of: Callable[[Any], Any] | None = None,
) -> Step:
    """Returns one inference to time, or for training, the three phases of a step of Adam.

    The loss is the result's mean square unless `loss_of` is given. torch.compile is lazy, so it runs in the first call.
    """
    import torch

    if options.device != "cpu":
        if not (torch.version.cuda or getattr(torch.version, "hip", None)):
            raise RuntimeError(f"torch {torch.__version__} was built without CUDA")
        # Unlike is_available(), init() raises an error that says why CUDA cannot be used.
        torch.cuda.init()
        torch.cuda.set_device(int(options.device.partition(":")[2] or 0))
    dtype = getattr(torch, str(options.dtype))
    stored = torch.float32 if options.autocast else dtype
    model = model.to(options.device, stored).train(options.mode == "train")
    inputs = {name: x.to(options.device, stored if x.is_floating_point() else x.dtype) for name, x in inputs.items()}
    compiled = model
    if options.compile:
        from torch._inductor import config

        if options.freezing:
            config.freezing = True
            config.cpp.weight_prepack = True
        compiled = torch.compile(model, backend="inductor")

    def casting() -> Any:
        return torch.autocast(options.device.partition(":")[0], dtype) if dtype != stored else contextlib.nullcontext()

    def infer() -> Any:
        with torch.no_grad(), casting():
            return result_of(compiled(**inputs))

    if options.mode == "eval":
        return infer
    # Adam's default epsilon rounds to zero in float16, which would make the weights NaN.
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, eps=1e-4 if stored == torch.float16 else 1e-8)
    losses = []

    def forward() -> Any:
        with casting():
            output = compiled(**inputs)
            losses.append(loss_of(output) if loss_of else result_of(output).float().pow(2).mean())
        return losses[0].detach()

    def step() -> None:
        optimizer.step()
        optimizer.zero_grad()

    return {"forward": forward, "backward": lambda: losses.pop().backward(), "optimizer": step}

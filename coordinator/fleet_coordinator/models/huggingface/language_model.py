"""The params and the timed step that the language models share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..torch_job import Step, TorchOptions, torch_step

# Later releases of transformers refuse to use an old torch, and old torch wheels are what people compare.
REQUIREMENTS = ("torch", "numpy", "transformers>=4.30,<4.50")


@dataclass
class TransformerOptions(TorchOptions):
    # None takes the model's own default.
    sequence_length: int | None = None
    # Replaces entries of the model's configuration, such as num_hidden_layers.
    config: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.config, dict):
            raise ValueError("config must be a table")

    def applied_to(self, config: Any) -> Any:
        for name, value in self.config.items():
            if not hasattr(config, name):
                raise ValueError(f"the configuration has no entry `{name}`")
            setattr(config, name, value)
        return config


def language_model_step(auto: Any, config: Any, options: TransformerOptions, train_batch: int) -> Step:
    import torch

    torch.manual_seed(0)
    config, is_training = options.applied_to(config), options.mode == "train"
    shape = (options.batch_size or (train_batch if is_training else 1), options.sequence_length or 512)
    names = ("input_ids", "labels") if is_training else ("input_ids",)
    inputs = {name: torch.randint(config.vocab_size, shape) for name in names}
    return torch_step(
        auto.from_config(config), inputs, options, lambda output: output.logits, lambda output: output.loss
    )

"""Any model of the transformers library, built from the config.json that a run ships at the top of this package."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any, Callable

from ..model import Model
from ..torch_job import Step, torch_step
from .language_model import TransformerOptions

CONFIG = "config.json"
MODEL = Model(
    __file__,
    "a Hugging Face model, built from its configuration",
    ("torch", "numpy", "transformers"),
    TransformerOptions,
)


def build(**params: Any) -> Step:
    import torch
    import transformers

    options = TransformerOptions(**params)
    folder = str(Path(__file__).parent.parent)
    config = options.applied_to(transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False))
    torch.manual_seed(0)
    kind = getattr(transformers, "".join((config.architectures or [])[:1]), None)
    model = kind(config) if kind else transformers.AutoModel.from_config(config)
    return torch_step(model, _inputs(model, config, options), options, lambda output: output[0])


def _inputs(model: Any, config: Any, options: TransformerOptions) -> dict[str, Any]:
    import torch

    batch, text = options.batch_size or 1, getattr(config, "text_config", None) or config
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config

    def tokens(config: Any, most: int) -> Any:
        limit = getattr(config, "max_position_embeddings", None) or getattr(config, "max_target_positions", None)
        # Some models, such as RoBERTa, reserve the first two positions for padding.
        length = options.sequence_length or (most if not limit or limit >= most else limit - 2)
        return torch.randint(config.vocab_size, (batch, length))

    def image() -> Any:
        size = getattr(vision, "image_size", None) or 224
        return torch.randn(batch, getattr(vision, "num_channels", 3), *([size] * 2 if isinstance(size, int) else size))

    makers: dict[str, Callable[[], Any]] = {
        "input_ids": lambda: tokens(text, 512),
        "pixel_values": image,
        "input_values": lambda: torch.randn(batch, options.sequence_length or 80_000),
        "input_features": lambda: torch.randn(batch, config.num_mel_bins, 2 * config.max_source_positions),
    }
    names = ["input_ids", "pixel_values"] if type(config).__name__.startswith(("CLIPConfig", "SiglipConfig")) else []
    names = names or [model.main_input_name]
    if names[0] not in makers:
        raise ValueError(f"fleet cannot make up the `{names[0]}` of {type(model).__name__}; write it as a workload")
    inputs = {name: makers[name]() for name in names}
    decoder = getattr(config, "decoder", None) or config
    takes_tokens = "decoder_input_ids" in inspect.signature(model.forward).parameters
    if takes_tokens and getattr(config, "is_encoder_decoder", False):
        inputs["decoder_input_ids"] = tokens(decoder, 128)
    return inputs

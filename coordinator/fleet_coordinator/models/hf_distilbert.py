"""TorchBench's hf_DistilBert: a masked language model with random weights, on 512 tokens."""

from __future__ import annotations

from typing import Any, Callable

from .model import Model
from .torch_job import TorchOptions, torch_step

# Later releases of transformers ignore a torch that is older than they like, and old wheels are what people compare.
MODEL = Model(__file__, requirements=("torch", "numpy", "transformers>=4.30,<4.50"), options=TorchOptions)

_TOKENS = 512
_BATCH_SIZES = {"eval": 1, "train": 8}


def build(**params: Any) -> Callable[[], Any]:
    import torch
    from transformers import AutoModelForMaskedLM, DistilBertConfig

    options = TorchOptions(**params)
    # The figures of distilbert-base-uncased.
    config = DistilBertConfig(
        vocab_size=30522,
        max_position_embeddings=512,
        n_layers=6,
        n_heads=12,
        dim=768,
        hidden_dim=3072,
        activation="gelu",
        dropout=0.1,
        attention_dropout=0.1,
    )
    torch.manual_seed(0)
    shape = (options.batch_size or _BATCH_SIZES[options.mode], _TOKENS)
    names = ("input_ids", "labels") if options.mode == "train" else ("input_ids",)
    inputs = {name: torch.randint(config.vocab_size, shape) for name in names}
    return torch_step(AutoModelForMaskedLM.from_config(config), inputs, options)

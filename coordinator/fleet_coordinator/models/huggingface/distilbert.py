"""TorchBench's hf_DistilBert."""

from __future__ import annotations

from typing import Any

from ..model import Model
from ..torch_job import Step
from .language_model import REQUIREMENTS, TransformerOptions, language_model_step

MODEL = Model(__file__, "DistilBERT as a masked language model, on 512 tokens", REQUIREMENTS, TransformerOptions)


def build(**params: Any) -> Step:
    from transformers import AutoModelForMaskedLM, DistilBertConfig

    # The sizes of distilbert-base-uncased.
    config = DistilBertConfig(
        vocab_size=30522, max_position_embeddings=512, n_layers=6, n_heads=12, dim=768, hidden_dim=3072
    )
    return language_model_step(AutoModelForMaskedLM, config, TransformerOptions(**params), train_batch=8)

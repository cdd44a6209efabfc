"""TorchBench's hf_Bert."""

from __future__ import annotations

from typing import Any

from ..model import Model
from ..torch_job import Step
from .language_model import REQUIREMENTS, TransformerOptions, language_model_step

MODEL = Model(__file__, "BERT base as a masked language model, on 512 tokens", REQUIREMENTS, TransformerOptions)


def build(**params: Any) -> Step:
    from transformers import AutoModelForMaskedLM, BertConfig

    # The sizes of bert-base-uncased.
    config = BertConfig(
        vocab_size=30522, hidden_size=768, num_hidden_layers=12, num_attention_heads=12, intermediate_size=3072
    )
    return language_model_step(AutoModelForMaskedLM, config, TransformerOptions(**params), train_batch=4)

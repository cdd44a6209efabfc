"""GPT-2, under TorchBench's name for it."""

from __future__ import annotations

from typing import Any

from ..model import Model
from ..torch_job import Step
from .language_model import REQUIREMENTS, TransformerOptions, language_model_step

MODEL = Model(__file__, "GPT-2 small as a causal language model, on 512 tokens", REQUIREMENTS, TransformerOptions)


def build(**params: Any) -> Step:
    from transformers import AutoModelForCausalLM, GPT2Config

    # The sizes of the smallest GPT-2.
    config = GPT2Config(vocab_size=50257, n_positions=1024, n_embd=768, n_layer=12, n_head=12)
    return language_model_step(AutoModelForCausalLM, config, TransformerOptions(**params), train_batch=4)

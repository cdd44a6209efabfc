"""The built-in workloads.

A model is an ordinary workload, which a run ships to the hosts and stores. This whole package is shipped with it, so
its modules must run on Python 3.7, import frameworks only inside functions, and import nothing else from fleet.
"""

from __future__ import annotations

from . import autoencoder, gemm, gpt_block, resnet50
from .huggingface import any_model, bert, distilbert, gpt2
from .model import Model

CATALOGUE: dict[str, Model] = {
    "hf_Bert": bert.MODEL,
    "hf_DistilBert": distilbert.MODEL,
    "hf_GPT2": gpt2.MODEL,
    "resnet50": resnet50.MODEL,
    "autoencoder": autoencoder.MODEL,
    "gpt_block": gpt_block.MODEL,
    "gemm": gemm.MODEL,
}
HUB_PREFIX = "hf:"
HUB_CONFIG = any_model.CONFIG


def named(name: str) -> Model:
    return any_model.MODEL if name.startswith(HUB_PREFIX) else CATALOGUE[name]

"""The params of the built-in models."""

import pytest

from fleet_coordinator import models

SIZES = {
    "autoencoder": ["image_size"],
    "resnet50": ["image_size"],
    "gemm": ["batch_size", "m", "n", "k"],
    "gpt_block": ["hidden_size", "heads", "sequence_length", "vocab_size"],
    "hf_Bert": ["sequence_length"],
}


@pytest.mark.parametrize(("model", "size"), [(model, size) for model, sizes in SIZES.items() for size in sizes])
def test_a_size_must_be_a_positive_whole_number(model, size):
    options = models.named(model).options
    assert getattr(options(**{size: 32}), size) == 32
    for wrong in (0, 1.5, True, "8"):
        with pytest.raises(ValueError, match=f"^{size} must be a positive whole number"):
            options(**{size: wrong})

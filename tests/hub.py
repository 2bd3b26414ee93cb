"""Pretrained models for tests."""

import pytest
from huggingface_hub import hf_hub_download


def require_model(name):
    try:
        hf_hub_download(name, "model.safetensors")
    except OSError as error:
        pytest.skip(f"needs the Hugging Face hub: {error}")

"""Pretrained models for tests."""

import pytest
from huggingface_hub import hf_hub_download


def require_model(name, file="model.safetensors"):
    try:
        hf_hub_download(name, file)
    except OSError as error:
        pytest.skip(f"needs the Hugging Face hub: {error}")

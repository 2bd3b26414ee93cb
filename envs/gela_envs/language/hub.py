"""Files of pretrained models."""

from pathlib import Path
from typing import Any

from gela_core import InputError
from gela_core.cache import digest
from gela_core.identity.digests import file_digest
from gela_core.reading import read_json

BERT = "google-bert/bert-base-uncased"
XLM_R = "FacebookAI/xlm-roberta-base"
DETECTOR = "google/owlvit-base-patch32"
IMAGE_MODEL = "google/vit-base-patch16-224"
PHRASE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def model_file(model: str, name: str) -> Path:
    """Returns a file of a model, which is a folder or a name on the Hugging Face hub. Downloads are kept."""
    if (folder := Path(model).expanduser()).is_dir():
        if not (folder / name).is_file():
            raise InputError(f"{folder} has no {name}. Give the whole model's folder.")
        return folder / name
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        downloaded = try_to_load_from_cache(model, name)
        return Path(downloaded if isinstance(downloaded, str) else hf_hub_download(model, name))
    except Exception as error:  # its HTTP library's errors come through, and which library that is has changed
        raise InputError(
            f"{model!r} is not a file or folder, and the Hugging Face hub gave no {name} for it "
            f"({type(error).__name__}). Check the name and the connection, or give a path."
        ) from None


def model_digest(model: str) -> str:
    """Returns a digest of a model's settings and weights, which a folder shares with the hub model that it copies."""
    return digest([file_digest(path) for path in (model_file(model, "config.json"), *_weight_files(model))])


def _weight_files(model: str) -> list[Path]:
    try:
        return [model_file(model, "model.safetensors")]
    except InputError as error:
        try:
            index = model_file(model, "model.safetensors.index.json")
        except InputError:
            raise error from None
    shards = read_json(index, dict[str, Any], "the index of a model's weights").get("weight_map", {})
    return [model_file(model, name) for name in sorted(set(shards.values()))]

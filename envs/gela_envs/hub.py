"""Files of pretrained models."""

from pathlib import Path

from gela_core import InputError

BERT = "google-bert/bert-base-uncased"
XLM_R = "FacebookAI/xlm-roberta-base"
DETECTOR = "google/owlvit-base-patch32"
IMAGE_MODEL = "google/vit-base-patch16-224"
PHRASE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def model_file(model: str, name: str) -> Path:
    """A file of a model, which is a folder or a name on the Hugging Face hub."""
    if (folder := Path(model).expanduser()).is_dir():
        if not (folder / name).is_file():
            raise InputError(f"{folder} has no {name}. Give the whole model's folder.")
        return folder / name
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, name))
    except Exception as error:  # its HTTP library's errors come through, and which library that is has changed
        raise InputError(
            f"{model!r} is not a file or folder, and the Hugging Face hub gave no {name} for it "
            f"({type(error).__name__}). Check the name and the connection, or give a path. "
            "With HF_HUB_OFFLINE=1, an earlier download is used."
        ) from None

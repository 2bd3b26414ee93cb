"""Files of pretrained models."""

from pathlib import Path

from gela_sim_bridge import InputError


def model_file(model: str, name: str) -> Path:
    """A file of a model, which is a folder or a name on the Hugging Face hub."""
    if (folder := Path(model).expanduser()).is_dir():
        if not (folder / name).is_file():
            raise InputError(f"{folder} has no {name}. Give the whole model's folder.")
        return folder / name
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, name))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{model!r} is not a file or folder, and the Hugging Face hub gave no {name} for it "
            f"({type(error).__name__}). Check the name, or give a path."
        ) from None

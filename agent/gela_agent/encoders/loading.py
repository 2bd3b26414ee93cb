"""Loading a part of a pretrained model."""

import logging
from pathlib import Path
from typing import Any

from gela_core import InputError


def pretrained(kind: str, model: str, quiet: bool = False, **settings: Any) -> Any:
    """`kind` is a class of `transformers`, and `model` a folder or a name on the Hugging Face hub.

    If `quiet`, it does not list the file's tensors that go unused.
    """
    try:
        import transformers
    except ImportError:
        raise InputError("Pretrained models need gela-nav's `encoders` extra: pip install '.[encoders]'") from None
    transformers.utils.logging.disable_progress_bar()
    verbosity = transformers.utils.logging.get_verbosity()
    transformers.utils.logging.set_verbosity(logging.ERROR if quiet else verbosity)
    try:
        return getattr(transformers, kind).from_pretrained(str(Path(model).expanduser()), **settings)
    except Exception as error:  # the hub's HTTP library's errors come through
        raise InputError(
            f"Cannot load the model {model!r} ({type(error).__name__}). Give a name on the Hugging Face hub, or a "
            "folder, with safetensors weights; and check the connection."
        ) from None
    finally:
        transformers.utils.logging.set_verbosity(verbosity)

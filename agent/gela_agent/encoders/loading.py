"""Loading a part of a pretrained model."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

from gela_core import InputError


def pretrained(kind: str, model: str, **settings: Any) -> Any:
    """Loads `model`, a folder or a name on the Hugging Face hub, with the class `kind` of `transformers`."""
    try:
        import transformers
    except ImportError:
        raise InputError("Pretrained models need gela-nav's `encoders` extra: pip install '.[encoders]'") from None
    transformers.utils.logging.disable_progress_bar()
    verbosity = transformers.utils.logging.get_verbosity()
    transformers.utils.logging.set_verbosity(logging.ERROR)  # it would list the file's tensors that go unused
    try:
        return getattr(transformers, kind).from_pretrained(str(Path(model).expanduser()), **settings)
    except Exception as error:  # the hub's HTTP library's errors come through
        raise InputError(
            f"Cannot load the model {model!r} ({type(error).__name__}). Give a name on the Hugging Face hub, or a "
            "folder, with safetensors weights; and check the connection."
        ) from None
    finally:
        transformers.utils.logging.set_verbosity(verbosity)


def pretrained_network(kind: str, model: str, unused: Collection[str] = (), **settings: Any) -> Any:
    """Loads a network strictly, since `transformers` leaves a weight random if the file lacks it.

    `unused` names the layers that the caller never runs, such as "pooler".
    """
    settings |= {"use_safetensors": True, "use_kernels": False}  # it would fetch kernels from the hub, and run them
    network, report = pretrained(kind, model, output_loading_info=True, ignore_mismatched_sizes=True, **settings)
    unfilled = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    if needed := sorted(name for name in unfilled if not set(name.split(".")) & set(unused)):
        raise InputError(
            f"{model} has no weights for {needed[0]} ({len(needed):,} tensors in all), which would stay random. "
            f"Give a whole {type(network).__name__}."
        )
    return network

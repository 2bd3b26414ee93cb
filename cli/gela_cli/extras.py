"""Which extra of gela-nav brings a module that is missing."""

_EXTRAS = {
    **dict.fromkeys(("torch", "ray", "tensorboard", "psutil", "pyarrow"), "train"),
    **dict.fromkeys(("transformers", "onnx", "onnxscript"), "encoders"),
    **dict.fromkeys(("osmium", "shapely"), "maps"),
    "onnxruntime": "onnx",
    "httpx2": "chat",
    "wandb": "wandb",
}


def missing_extra(error: ModuleNotFoundError) -> str:
    """What is needed, and how to get it. An error that no extra would cure is raised again."""
    module = (error.name or "").partition(".")[0]
    if module not in _EXTRAS:
        raise error
    return f"needs {module}. Install gela-nav's `{_EXTRAS[module]}` extra: pip install '.[{_EXTRAS[module]}]'"

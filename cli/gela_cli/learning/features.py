"""`gela features images|captions SOURCE --out FILE`."""

from functools import partial
from pathlib import Path
from typing import Any

import tyro

from gela_core import InputError
from gela_core.outputs import FEATURES, require_replaceable
from gela_core.progress import tracked
from gela_envs.indoor.data.caption_features import CaptionFeatures
from gela_envs.indoor.data.feature_files import NO_WORD_VECTORS, write_features
from gela_envs.language.hub import IMAGE_MODEL, PHRASE_MODEL


def captions(
    source: Path, /, out: Path, width: int = 256, views: Path | None = None, encoder: str | None = None
) -> None:
    """Turn captions of the views into features. Scores from them are not comparable with images'.

    Args:
        source: A folder with a {scan}.json of captions for each building, as NavGPT published them.
        out: The HDF5 file to write.
        width: How many of the commonest words get a column, in a bag of words.
        views: LangNav's folder, which adds a caption and detections for each of the 36 views.
        encoder: A sentence encoder, whose vectors stand for the words; or "none" for a bag of words. By default
            all-MiniLM-L6-v2 with --views, and else none.
    """
    require_replaceable(out, FEATURES)
    model = encoder or (PHRASE_MODEL if views else "none")
    vectors, made_of = None, NO_WORD_VECTORS
    if model != "none":
        from gela_agent.encoders.word_vectors import word_vectors
        from gela_agent.encoders.words import text_model_digest

        vectors, made_of = partial(word_vectors, model), text_model_digest(model)
    features = CaptionFeatures(source, width, views, vectors)
    compress = vectors is None  # it gains little without zeros
    write_features(out, tracked(features, "viewpoints"), compress, word_vectors=made_of)
    print(out)


def images(
    source: Path,
    /,
    out: Path,
    data: Path | None = None,
    model: str = IMAGE_MODEL,
    logits: bool = True,
    scans: tuple[str, ...] = (),
    batch_size: int = 36,
    device: str = "auto",
) -> None:
    """Render 36 views of each skybox and encode them, as HAMT does. If it is stopped, run it again to go on.

    Args:
        source: The folder that holds {scan}/matterport_skybox_images, with six faces or one strip for each viewpoint.
        out: The HDF5 file to write.
        data: The folder that holds R2R/connectivity. By default, the nearest one from the source upwards.
        model: An image model: a name on the Hugging Face hub, or a folder.
        logits: Add a classifier's logits after the features. Only MRC needs them.
        scans: Do only these.
        batch_size: Views.
        device: auto, cpu, cuda or cuda:N.
    """
    from gela_agent.devices import choose_device
    from gela_agent.encoders.images import Extraction
    from gela_envs.indoor.data.skybox import find_panoramas

    require_replaceable(out, FEATURES)
    if batch_size < 1:
        raise InputError(f"The batch size must be at least 1, not {batch_size}.")
    roots = [data] if data else [source.absolute(), *source.absolute().parents]
    if not (found := [folder for root in roots if (folder := root / "R2R" / "connectivity").is_dir()]):
        raise InputError("Each skybox's pose is in R2R/connectivity. Give the folder that holds it as --data.")
    extraction = Extraction(find_panoramas(source, found[0], scans), out, model, logits, choose_device(device))
    for _ in tracked(extraction.run(batch_size), "viewpoints", len(extraction.remaining)):
        pass
    print(out)


def main(arguments: list[str]) -> None:
    verbs: dict[str, Any] = {"images": images, "captions": captions}
    tyro.extras.subcommand_cli_from_dict(verbs, args=arguments, prog="gela features")

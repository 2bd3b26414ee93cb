"""`gela data ground|houses`."""

import shutil
from json import dumps
from pathlib import Path

import tyro

from gela_cli.output import tracked
from gela_envs.files import require_writable, write_lines
from gela_envs.indoor.dataset import Dataset
from gela_envs.indoor.houses import VOCABULARY_FILE, built_in_root
from gela_envs.indoor.houses.scenery import built_in_scans, described_root, write_skyboxes
from gela_envs.indoor.labelling import Evidence
from gela_envs.indoor.options import BERT
from gela_envs.text import Vocabulary
from gela_sim_bridge.errors import InputError, require_choice


def ground(
    out: Path,
    data: Path | None = None,
    split: str = "train",
    source: Evidence = "captions",
    tokenizer: str | None = None,
    model: str = "sentence-transformers/all-MiniLM-L6-v2",
    json: bool = False,
) -> None:
    """Label an R2R split's phrases with their landmarks, in GEL-R2R's format and with no annotators.

    Args:
        out: The file to write. Training looks for {split}_gel.jsonl in the folder --pretrain.labels.
        data: The folder that holds R2R/. By default, the built-in houses.
        split: Any that has goals.
        source: R2R/captions, or REVERIE's boxes in R2R/objects, which are for training buildings only.
        tokenizer: A model's name or a vocab.txt. By default BERT's, or the built-in houses' own.
        model: The sentence encoder that compares names: a name on the Hugging Face hub, or a folder.
        json: Print the counts as one JSON object.
    """
    from gela_agent.encoders.phrases import PhraseEncoder
    from gela_envs.indoor.labelling.evidence import evidence_folder
    from gela_envs.indoor.labelling.labeller import Labeller

    _require_new(out)
    dataset, folder = Dataset("r2r", data, split), evidence_folder(data, source)
    vocabulary = Vocabulary.load(tokenizer or (BERT if data else dataset.root / VOCABULARY_FILE))
    if not vocabulary.is_bert:
        raise InputError(f"{tokenizer} is one of AerialVLN's vocabularies. Give one like BERT's.")
    labeller = Labeller(dataset, source, folder, PhraseEncoder(model))
    write_lines(out, tracked(labeller.lines(vocabulary), "paths"))
    tally = labeller.tally
    print(
        dumps(tally)
        if json
        else f"Labelled {tally['labelled_phrases']:,} of {tally['phrases']:,} phrases with {tally['boxes']:,} boxes, "
        f"in {tally['labelled_instructions']:,} of {tally['instructions']:,} instructions: {out}"
    )


def houses(out: Path, skyboxes: tuple[str, ...] = ()) -> None:
    """Write the built-in houses as a data folder, with their features, true labels, object boxes and captions.

    Args:
        out: A new folder.
        skyboxes: Also render these houses, such as house-100, into scans/.
    """
    _require_new(out)
    for scan in skyboxes:
        require_choice("house", scan, built_in_scans())
    for root in (built_in_root(), described_root()):
        shutil.copytree(root, out, dirs_exist_ok=True)
    for scan in tracked(skyboxes, "skyboxes"):
        write_skyboxes(out / "scans", scan)
    print(out)


def _require_new(out: Path) -> None:
    if out.exists():  # it might be the published labels
        raise InputError(f"{out} already exists. Choose another --out.")
    require_writable(out)


def main(arguments: list[str]) -> None:
    tyro.extras.subcommand_cli_from_dict({"ground": ground, "houses": houses}, args=arguments, prog="gela data")

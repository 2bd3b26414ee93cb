"""Finding a split's grounding labels, or making them."""

from pathlib import Path
from typing import cast, get_args

from gela_agent import Interface
from gela_core import InputError
from gela_core.cache import cached, stamps
from gela_core.files import write_lines
from gela_envs.aerial.landmarks import FlightLabels
from gela_envs.aerial.world import AerialWorld
from gela_envs.hub import BERT, PHRASE_MODEL
from gela_envs.indoor.gel import GelLabels
from gela_envs.indoor.labelling import VERSION, Evidence
from gela_envs.indoor.world import IndoorWorld
from gela_envs.landmarks import Landmarks, PhraseKind
from gela_envs.tasks import TaskWorld
from gela_envs.text import Vocabulary


def open_labels(world: TaskWorld, interface: Interface, source: str | None, kind: PhraseKind = "all") -> Landmarks:
    """`source` is a folder of `{split}_gel.jsonl`, or what to make labels from. None is the data's own folder."""
    if isinstance(world, AerialWorld):
        if source or kind == "scene":
            raise InputError("In the air, labels are in the episode file, and all name objects. Leave those flags out.")
        assert interface.eyes is not None
        return FlightLabels(world, interface.eyes.grid)
    if world.options.task != "r2r":
        raise InputError("Only R2R has grounding labels indoors. Pre-train there, and start from that with --init.")
    if source in get_args(Evidence):
        return GelLabels(_made_from(cast(Evidence, source), world), world, kind)
    folder = Path(source).expanduser() if source else world.dataset.root / "R2R" / "annotations" / "pretrain"
    path = folder / f"{world.options.split.removeprefix('pretrain/').removesuffix('_gel')}_gel.jsonl"
    if not path.is_file():
        raise InputError(
            f"{path} does not exist. Put GEL-R2R's file there, make one with `gela data ground`, "
            "or give 'captions' or 'objects' as the labels."
        )
    return GelLabels(path, world, kind)


def _made_from(evidence: Evidence, world: IndoorWorld) -> Path:
    # These need the `encoders` extra.
    from gela_agent.encoders.phrases import PhraseEncoder
    from gela_envs.indoor.labelling.evidence import evidence_folder
    from gela_envs.indoor.labelling.labeller import Labeller

    dataset, vocabulary = world.dataset, world.vocabulary or Vocabulary.load(BERT)
    folder = evidence_folder(world.options.data, evidence)

    def build(entry: Path) -> None:
        write_lines(
            entry / "labels.jsonl", Labeller(dataset, evidence, folder, PhraseEncoder(PHRASE_MODEL)).lines(vocabulary)
        )

    key = VERSION, evidence, vocabulary.tokens, stamps([dataset.path, *sorted(folder.glob("*.json"))])
    return cached("labels", key, build) / "labels.jsonl"

"""Labels that a run makes for itself, once."""

from pathlib import Path

from gela_core.cache import cached
from gela_core.files import write_lines
from gela_core.identity.digests import named_digests
from gela_core.reading import files_by_stem
from gela_envs.contracts.landmarks import LabelRequest
from gela_envs.indoor.labels import VERSION, Evidence
from gela_envs.indoor.labels.evidence import evidence_folder
from gela_envs.indoor.labels.labeller import Labeller
from gela_envs.indoor.world.world import IndoorWorld
from gela_envs.language.hub import BERT
from gela_envs.language.vocabulary import Vocabulary


def made_labels(world: IndoorWorld, evidence: Evidence, request: LabelRequest) -> Path:
    """A GEL-R2R file in the cache."""
    dataset, vocabulary = world.dataset, world.vocabulary or Vocabulary.load(BERT)
    folder = evidence_folder(world.options.data, evidence)

    def build(entry: Path) -> None:
        labeller = Labeller(dataset, evidence, folder, request.phrase_encoder())
        write_lines(entry / "labels.jsonl", labeller.lines(vocabulary))

    key = VERSION, evidence, vocabulary.tokens, dataset.key, named_digests(files_by_stem(folder).values())
    return cached("labels", key, build) / "labels.jsonl"

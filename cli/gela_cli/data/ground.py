"""`gela data ground`."""

from contextlib import closing
from json import dumps
from pathlib import Path
from typing import Literal

from gela_cli.data.indoor import label_vocabulary
from gela_core.errors import InputError, require_at_least, require_between
from gela_core.files import require_new, write_lines
from gela_core.progress import tracked
from gela_envs.aerial.labelling import FlightLabeller
from gela_envs.aerial.task import AERIAL
from gela_envs.aerial.world.world import AerialWorld
from gela_envs.indoor.labels import Evidence
from gela_envs.indoor.tasks.r2r import R2R
from gela_envs.language.hub import DETECTOR, PHRASE_MODEL, model_digest
from gela_envs.language.vocabulary import NO_WORDS


def ground(
    out: Path,
    data: Path | None = None,
    split: str = "train",
    source: Evidence = "captions",
    tokenizer: str | None = None,
    model: str = PHRASE_MODEL,
    json: bool = False,
    task: Literal["r2r", "aerial"] = "r2r",
    simulator: str = "embedded",
    scenes: tuple[int, ...] | None = None,
    gpus: tuple[int, ...] = (),
    detector: str = DETECTOR,
    threshold: float = 0.1,
    stride: int = 4,
    batch: int = 8,
    device: str = "auto",
) -> None:
    """Label a split's phrases with their landmarks, with no annotators. In the air, the same command resumes.

    Args:
        out: The file to write. Training looks for {split}_gel.jsonl in the folder --pretrain.labels.
        data: The folder that holds R2R/, or AerialVLN's episode files. By default, the built-in world.
        split: Any that has goals.
        source: For R2R: R2R/captions, LangNav's boxes in R2R/views, or REVERIE's in R2R/objects, which are for
            training buildings only.
        tokenizer: For R2R: a model's name or a vocab.txt. By default BERT's, or the built-in houses' own.
        model: For R2R: the sentence encoder that compares names, on the Hugging Face hub or in a folder.
        json: Print the counts as one JSON object.
        task: Indoors labels come from names; in the air, from looking at the recorded flights.
        simulator: In the air: embedded, airsim://HOST:PORT or unreal://SCENES_FOLDER.
        scenes: In the air: label only these.
        gpus: In the air: Vulkan's adapter for the scenes.
        detector: In the air: an OWL-ViT or OWLv2 model, on the Hugging Face hub or in a folder.
        threshold: In the air: the least score of a box.
        stride: In the air: look at every so many steps.
        batch: In the air: frames that the detector takes at once.
        device: In the air: the detector's, auto, cpu, cuda or cuda:N.
    """
    require_new(out)
    if task == "aerial":
        from gela_agent.devices import choose_device
        from gela_agent.encoders.detector import Detector

        require_at_least(1, stride=stride, batch=batch)
        require_between(1e-6, 1, threshold=threshold)
        if simulator == "none":
            raise InputError("The detector needs frames. Give another --simulator.")
        options = AERIAL.options(
            data=data, split=split, simulator=simulator, scenes=scenes, gpus=gpus, tokenizer=NO_WORDS
        )
        with closing(AerialWorld(options)) as world:
            world.dataset.require_goals()
            flights = FlightLabeller(world, Detector(detector, choose_device(device), batch), stride, threshold)
            tally = flights.write(out.expanduser(), model_digest(detector))
    elif simulator != "embedded":
        raise InputError("R2R's labels need no simulator. For flights, pass --task aerial.")
    else:
        from gela_agent.encoders.words import PhraseEncoder
        from gela_envs.indoor.labels.evidence import evidence_folder
        from gela_envs.indoor.labels.labeller import Labeller

        dataset = R2R.read_split(data, split)
        folder = evidence_folder(data, source)
        vocabulary = label_vocabulary(tokenizer, data, dataset)
        walks = Labeller(dataset, source, folder, PhraseEncoder(model))
        write_lines(out, tracked(walks.lines(vocabulary), "paths"))
        tally = walks.tally
    phrases = f"{tally['labelled_phrases']:,} of {tally['phrases']:,} phrases with {tally['boxes']:,} boxes"
    instructions = f"{tally['labelled_instructions']:,} of {tally['instructions']:,} instructions"
    print(dumps(tally) if json else f"Labelled {phrases}, in {instructions}: {out}")

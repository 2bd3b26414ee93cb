"""Every reader of users' text files, with a small sample that it reads and a way to see all that it found."""

import base64
import json
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
from tests.city import episode

from gela_agent.chat.prompts import Prompt
from gela_envs import Behaviour, find_task, rollout
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.aerial.labels.phrases import Phrases
from gela_envs.aerial.task import AERIAL
from gela_envs.aerial.world.metrics import FlightJudge
from gela_envs.aerial.world.results import read_flights
from gela_envs.contracts.transcripts import read_transcript
from gela_envs.indoor.data.caption_features import CaptionFeatures
from gela_envs.indoor.data.captions import read_views
from gela_envs.indoor.data.features import FeatureTable
from gela_envs.indoor.data.graph import Building
from gela_envs.indoor.labels.evidence import read_landmarks
from gela_envs.indoor.labels.gel import GelLabels
from gela_envs.indoor.tasks.r2r import R2R
from gela_envs.language.vocabulary import SPECIAL_TOKENS, Vocabulary
from gela_sim_bridge.airsim.settings import benchmark_settings, read_settings
from gela_sim_bridge.policy.keys import Keys
from gela_tools.flights.drafts import read_drafts
from gela_tools.flights.recordings import read_recording
from gela_tools.label_studio.annotations import StudioLabels
from gela_tools.label_studio.tasks import read_sub_instructions
from gela_training import preset
from gela_training.config.record import to_record
from gela_training.runs.run import Run

TEXT = "Go to the café, then 左 at the towel"


class Reader(NamedTuple):
    name: str  # in a toy data root
    sample: str
    read: Callable  # of the toy and the path


def _json(value):
    return json.dumps(value, ensure_ascii=False, indent=1) + "\n"


def _lines(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def _walked(options):
    """What an agent is told and earns on the teacher's way through every episode."""
    world = options.open()
    walked = rollout(world, None, range(len(world.episode_ids)), Behaviour()) if world.labelled else ()
    return list(world.dataset.texts), [(each.episode_id, each.instruction, each.route, each.metrics) for each in walked]


def _indoors(task, split):
    return lambda toy, _: _walked(find_task(task).options(split=split, **toy.options))


def _reverie(other_file, content):
    return lambda toy, path: (toy.write(other_file, content), _indoors("reverie", "mine")(toy, path))[1]


def _by_view(toy, path):
    toy.write("REVERIE/annotations/objpos.json", {"line": {"0": [4.5, 0, 1]}})
    return _reverie("REVERIE/annotations/REVERIE_mine.json", [_ERRAND])(toy, path)


def _version_2(toy, path):
    toy.write("REVERIE/BBoxes_v2/line_C.json", _BOXES)
    return _reverie("REVERIE/annotations/REVERIE_mine.json", [_ERRAND])(toy, path)


def _named_objects(toy, path):
    toy.write("R2R/objects/line.json", _BOXES)
    toy.write("REVERIE/annotations/REVERIE_train.json", [_ERRAND])
    return (task := find_task("reverie")).read_results(path, task.options(data=toy.root), partial=True)


def _rxr_paths(toy, path):
    toy.write("RxR/annotations/rxr_train_guide.jsonl", _GUIDES[0])
    return (task := find_task("rxr")).read_results(path, task.options(data=toy.root))


def _graph(_, path):
    building = Building.read("line", path)
    return building.viewpoints, building.distances


def _features(_, path):
    table = FeatureTable(path)
    return table.panoramas(table.rows(["line_A", "line_B"])[0])


def _labels(toy, path):
    world = R2R.options(**toy.options).open()
    return GelLabels(path, world).of(next(rollout(world, None, [0], Behaviour())))


def _flight_scores(toy, path):
    folder = toy.write("air/train.json", {"episodes": [episode("7", [1, 1])]}).parent
    return read_flights(path, FlightJudge(AerialDataset(folder, "train")))


def _flight_labels(toy, path):
    toy.write("air/train.json", {"episodes": [episode("7", [1, 1], instruction={"instruction_text": TEXT})]})
    return Phrases(AerialDataset(path.parent, "train"), path.parent).of(0)


def _studio(toy, path):
    labels = StudioLabels(path, R2R.read_split(toy.root, "train"))
    return list(labels.lines(Vocabulary.load(toy.vocabulary))), labels.breaches


_PATH = {"scan": "line", "path_id": 1, "path": list("ABC"), "heading": 1.5, "instructions": [TEXT, "go left"]}
_PHRASE = {"span": [6, 14], "steps": [0, 1], "text": "the café", "seen": [[1, [0.5, 0.25, 1.5, 1]]]}
_ERRAND = _PATH | {"id": "1_0", "objId": 0}
_BOXES = {"C": {"0": {"name": "café#table", "visible_pos": [13], "bbox2d": [[100, 120.5, 50, 60]]}}}
_GUIDE = {"path_id": 1, "scan": "line", "path": list("ABC"), "heading": 1.5, "language": "hi-IN"}
_DETECTION = {"obj_class": "couch", "coordinates": "10 20 300 400", "confidence": "0.74", "caption": "a couch"}
_GUIDES = [_GUIDE | {"instruction_id": 26 + n, "instruction": text} for n, text in enumerate(["बाएँ मुड़ें।", TEXT])]
_DIALOG = {
    **{"inst_idx": 3, "game_idx": 4, "scan": "line", "target": "towel", "dialog_history": [{"message": TEXT}]},
    **{"start_pano": {"pano": "A", "heading": 1.5}, "end_panos": ["C", "D"]},
    **{"planner_path": list("ABC"), "player_path": list("ABE")},
}
_LINE = {"scan": "line", "path": list("ABCD"), "path_viewindex": [12, 15, 15, 15], "instr_ids": ["1_0"]}
_LINE["instr_encodings"] = [[2, 5, 7, 3]]
_LABEL = {
    "text_tokenid_indices": [[[0, 0, 1, 0]]],
    "landmark_source_pano_indices": [[[1]]],
    "landmark_bbox_coords": [[[[1.95, 0.45, 0.1, 0.55]]]],
    "landmark_patches_coords": [[[[0] * 12 + [1] + [0] * 23]]],
}
_VIEWPOINTS = [
    {"image_id": name, "pose": [1, 0, 0, x, *[0] * 11, 1], "included": True, "unobstructed": [x > 0, x == 0]}
    for name, x in (("A", 0), ("B", 2.5))
]
_VIEWS = base64.b64encode(np.arange(36, dtype="<f4").tobytes()).decode()
_REGIONS = [
    {"value": {"start": 3, "end": 8, "text": "right", "labels": ["Landmark 1"]}},
    {"value": {"x": 45.5, "y": 40, "width": 10, "height": 20, "rectanglelabels": ["Landmark 1"]}},
]
_TASK = {"instr_id": "1_0", "step": 1, "text": "go right", "left_heading_rad": 1.5}
_DRAFT = {"version": 1, "scene": 5, "scenario": "café", "built_in": True, "start": [0, 0, -9.5, 0], "moves": [1, 2]}
_RECORDING = "VehicleName\tTimeStamp\tPOS_X\tPOS_Y\tPOS_Z\tQ_W\tQ_X\tQ_Y\tQ_Z\tImageFile\n"
_RECORDING += "".join(f"Drone\t{1000 + 500 * n}\t{1.5 * n}\t0\t-3.25\t1\t0\t0\t0\tcafé_{n}.png\n" for n in range(4))

_HEADER = {"version": 1, "model": "m", "map_moves": False, "max_steps": 15}
_ASKED = {"prompt": TEXT, "answer": "Action: 0", "prompt_tokens": 9, "answer_tokens": 4}
_TURN = {"action": 0, "legal": True, "exchanges": [_ASKED]}
_SAID = {"episode_id": "1", "ending": 1, "route": [["A", 0.0, 0.0]], "turns": [_TURN]}

READERS = {
    "r2r": Reader("R2R/annotations/R2R_mine.json", _json([_PATH, _PATH | {"path_id": 2}]), _indoors("r2r", "mine")),
    "cvdn": Reader("CVDN/annotations/mine.json", _json([_DIALOG]), _indoors("cvdn", "mine")),
    "reverie": Reader(
        "REVERIE/annotations/REVERIE_mine.json", _json([_ERRAND]), _reverie("R2R/objects/line.json", _BOXES)
    ),
    "boxes": Reader(
        "REVERIE/annotations/BBoxes.json",
        _json({"line_C": _BOXES["C"]}),
        _reverie("REVERIE/annotations/REVERIE_mine.json", [_ERRAND]),
    ),
    "object positions": Reader("REVERIE/annotations/objpos.json", _json({"line": {"0": [4.5, 0, 1]}}), _version_2),
    "boxes by view": Reader(
        "REVERIE/Grounding_BBoxes_v2/line_C.json",
        _json({"1": {"0": {"name": "café#table", "bbox2d": [100, 120.5, 50, 60]}}}),
        _by_view,
    ),
    "named objects": Reader(
        "named.json", _json([{"instr_id": "1_0_0", "trajectory": list("ABC"), "predObjId": 0}]), _named_objects
    ),
    "rxr": Reader("RxR/annotations/rxr_mine_guide.jsonl", _lines(*_GUIDES), _indoors("rxr", "mine")),
    "rxr paths": Reader("paths.jsonl", _lines({"instruction_id": 26, "path": list("AB")}), _rxr_paths),
    "pre-training": Reader(
        "R2R/annotations/pretrain/mine.jsonl",
        _lines(_LINE, _LINE | {"instr_ids": ["2_0"]}),
        _indoors("r2r", "pretrain/mine"),
    ),
    "graph": Reader("graph.json", _json(_VIEWPOINTS), _graph),
    "features": Reader("features.tsv", "".join(f"line\t{name}\t640\t480\t60\t{_VIEWS}\n" for name in "AB"), _features),
    "vocabulary": Reader(
        "words.txt", "\n".join([*SPECIAL_TOKENS, "go", "café", "左", ""]), lambda _, path: Vocabulary.load(path).tokens
    ),
    "captions": Reader(
        "captions/line.json",
        _json({"A": ["down: a rug\nmiddle: a café\ntop: a lamp"] * 8}),
        lambda _, path: list(CaptionFeatures(path.parent, 3)),
    ),
    "views": Reader(
        "views.json",
        _json(
            {"A": {str(view): {"global_cap": "a café", "dense_cap": [_DETECTION] * (view == 13)} for view in range(36)}}
        ),
        lambda _, path: (read_landmarks(path, "views"), [views[0].caption for _, views in read_views(path)]),
    ),
    "objects": Reader(
        "objects.json",
        _json({"A": {"1": {"name": "café#table", "visible_pos": [13], "bbox2d": [[100, 120.5, 50, 60]]}}}),
        lambda _, path: read_landmarks(path, "objects"),
    ),
    "labels": Reader("train_gel.jsonl", _lines(_LINE | _LABEL), _labels),
    "walks": Reader(
        "results.json",
        _json([{"instr_id": "1_0", "trajectory": [["A", 0, 0], ["B", 1.5, 0], ["C", 1.5, 0]]}]),
        lambda toy, path: R2R.read_results(path, R2R.options(data=toy.root)),
    ),
    "episodes": Reader(
        "air/mine.json",
        _json({"episodes": [episode("7", [4, 1], instruction={"instruction_text": TEXT}), episode("8", [3])]}),
        lambda _, path: _walked(AERIAL.options(data=path.parent, split="mine", simulator="none", max_steps=9)),
    ),
    "flights": Reader(
        "flown.json", _json({"7": {"trajectory": [[x, 0, -70, 0, 0, 0, 1] for x in (0, 5.0)]}}), _flight_scores
    ),
    "flight labels": Reader("air/train_gel.jsonl", _lines({"episode_id": "7", "phrases": [_PHRASE]}), _flight_labels),
    "recording": Reader("airsim_rec.tsv", _RECORDING, lambda _, path: read_recording(path)),
    "draft": Reader(
        "flights/a.flight.json",
        _json(_DRAFT | {"deviation_m": [1.5, 0.5], "instructions": [TEXT]}),
        lambda _, path: read_drafts(path.parent),
    ),
    "label-studio": Reader("export.json", _json([{"data": _TASK, "annotations": [{"result": _REGIONS}]}]), _studio),
    "sub-instructions": Reader(
        "parts.json",
        _json([{"path_id": 1, "new_instructions": "[[['go'], ['café']]]", "chunk_view": [[[1, 2], [2, 4]]]}]),
        lambda _, path: read_sub_instructions(path),
    ),
    "config": Reader(
        "run/config.json",
        _json({"version": 4, "config": to_record(replace(preset("r2r-cpu"), data="/données"))}),
        lambda _, path: json.dumps(to_record(Run(path.parent).read_config()), sort_keys=True),
    ),
    "settings": Reader("settings.json", _json(benchmark_settings(9, 1, 8, 8)), lambda _, path: read_settings(path)[0]),
    "prompt": Reader("prompt.txt", f"{TEXT}: $instruction\n", lambda _, path: Prompt(path).text),
    "transcript": Reader("walks.chat.jsonl", _lines(_HEADER, _SAID), lambda _, path: read_transcript(path)),
    "keys": Reader(
        "client.json",
        _json({"version": 1, "role": "client", "secret": "a" * 40, "peer": "b" * 40}),
        lambda _, path: msgspec.structs.astuple(Keys.read(path, "client")),
    ),
}


def read(toy, kind, content):
    """What a reader finds in these bytes, as text."""
    reader = READERS[kind]
    (path := toy.root / reader.name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return repr(reader.read(toy, path))

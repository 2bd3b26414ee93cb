"""The true landmark and box of every phrase in the houses' instructions, as records of a GEL-R2R file."""

from functools import cache
from itertools import pairwise

from gela_envs.grammar import Passage
from gela_envs.indoor.houses.directions import Guide, Mention
from gela_envs.indoor.houses.episodes import Record
from gela_envs.indoor.houses.plan import Thing
from gela_envs.indoor.houses.sight import Box, views_under
from gela_envs.indoor.views import VIEW_HEADINGS, direction, snap, wrap
from gela_envs.text import Vocabulary


class Labeller:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._tokenizer, self._ends = vocabulary.tokenizer(), (vocabulary.ids["[CLS]"], vocabulary.ids["[SEP]"])
        self._locate = cache(_locate)

    def label(self, guide: Guide, record: Record, route: list[int], passages: list[Passage[Mention]]) -> Record:
        labels = [self._instruction(guide, route, passage) for passage in passages]
        return {
            "scan": record["scan"],
            "path": record["path"],
            "instr_ids": [f"{record['path_id']}_{index}" for index in range(len(passages))],
            **_moves(guide, route, record["heading"]),
            **{name: [label[name] for label in labels] for name in labels[0]},
        }

    def _instruction(self, guide: Guide, route: list[int], passage: Passage[Mention]) -> Record:
        encoding = self._tokenizer.encode(passage.text)
        starts = [start for start, _ in encoding.offsets]
        located = ((*phrase, self._locate(guide, route[phrase[2].step], phrase[2].thing)) for phrase in passage.phrases)
        seen = [(start, end, mention, *place) for start, end, mention, place in located if place]
        return {
            "instr_encodings": [self._ends[0], *encoding.ids, self._ends[1]],
            "text_spans": [passage.text[start:end] for start, end, *_ in seen],
            "text_tokenid_indices": [[0, *(int(start <= at < end) for at in starts), 0] for start, end, *_ in seen],
            "landmark_source_pano_indices": [[mention.step] for _, _, mention, _, _ in seen],
            "landmark_source_panos": [guide.building.viewpoints[route[mention.step]] for _, _, mention, _, _ in seen],
            "landmark_bbox_coords": [[box] for *_, box, _ in seen],
            "landmark_patches_coords": [[views] for *_, views in seen],
            # These two are not in the published files.
            "landmark_names": [" ".join(filter(None, mention.thing.look)) for _, _, mention, _, _ in seen],
            "landmark_types": ["scene" if mention.thing.sort == "room" else "object" for _, _, mention, _, _ in seen],
        }


def _locate(guide: Guide, node: int, thing: Thing) -> tuple[Box, list[int]] | None:
    box = guide.sight.box(node, thing)
    return box and (box, views_under(box))


def _moves(guide: Guide, route: list[int], heading_rad: float) -> Record:
    positions = guide.building.positions[route]
    headings, elevations = direction(positions[1:] - positions[:-1])
    views = [int(snap(heading_rad, 0.0)), *(guide.view_and_heading(*move)[0] for move in pairwise(route))]
    turns = wrap(headings - VIEW_HEADINGS[views[:-1]])
    return {
        "path_viewindex": views,
        "action_viewindex": [*views[1:], -1],
        "rel_act_angles": [*zip(turns.round(4).tolist(), elevations.round(4).tolist(), strict=True), (0.0, 0.0)],
        "abs_pos_angles": [*zip(headings.round(4).tolist(), elevations.round(4).tolist(), strict=True), (0.0, 0.0)],
    }

"""Writing grounding labels as the lines of a GEL-R2R file."""

from typing import Any, NamedTuple

import numpy as np

from gela_envs.contracts.landmarks import Box, PhraseKind
from gela_envs.indoor.data.graph import Building
from gela_envs.indoor.data.views import VIEW_HEADINGS, direction, snap, views_under, wrap
from gela_envs.language.vocabulary import Vocabulary


class GelPhrase(NamedTuple):
    """A phrase to be written."""

    span: tuple[int, int]  # characters from and to
    landmark: str
    kind: PhraseKind
    boxes: list[tuple[int, Box]]  # each with its place on the path


class GelWriter:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._tokenizer, self._ends = vocabulary.tokenizer, (vocabulary.ids["[CLS]"], vocabulary.ids["[SEP]"])

    def line(
        self, building: Building, route: list[int], first_view: int, labels: dict[str, tuple[str, list[GelPhrase]]]
    ) -> dict[str, Any]:
        """Returns one path's line. `labels` has each instruction's text and phrases, by its id."""
        path = [building.viewpoints[node] for node in route]
        fields = [self._instruction(path, *labelled) for labelled in labels.values()]
        line = {"scan": building.scan, "path": path, "instr_ids": list(labels), **_moves(building, route, first_view)}
        return line | {name: [each[name] for each in fields] for name in fields[0]}

    def _instruction(self, path: list[str], text: str, mentions: list[GelPhrase]) -> dict[str, Any]:
        encoding, spans = self._tokenizer.encode(text), [mention.span for mention in mentions]
        starts = [start for start, _ in encoding.offsets]
        return {
            "instr_encodings": [self._ends[0], *encoding.ids, self._ends[1]],
            "text_spans": [text[start:end] for start, end in spans],
            "text_tokenid_indices": [[0, *(int(start <= at < end) for at in starts), 0] for start, end in spans],
            "landmark_source_pano_indices": [[step for step, _ in each.boxes] for each in mentions],
            "landmark_source_panos": [path[step] for each in mentions for step, _ in each.boxes],
            "landmark_bbox_coords": [[box for _, box in each.boxes] for each in mentions],
            "landmark_patches_coords": [[views_under(box) for _, box in each.boxes] for each in mentions],
            # These two are not in the published files.
            "landmark_names": [mention.landmark for mention in mentions],
            "landmark_types": [mention.kind for mention in mentions],
        }


def _moves(building: Building, route: list[int], first_view: int) -> dict[str, Any]:
    headings, elevations = direction(np.diff(building.positions[route], axis=0))
    views = [first_view, *snap(headings, elevations).tolist()]
    turns = wrap(headings - VIEW_HEADINGS[views[:-1]])
    return {
        "path_viewindex": views,
        "action_viewindex": [*views[1:], -1],
        "rel_act_angles": [*zip(turns.round(4).tolist(), elevations.round(4).tolist(), strict=True), (0.0, 0.0)],
        "abs_pos_angles": [*zip(headings.round(4).tolist(), elevations.round(4).tolist(), strict=True), (0.0, 0.0)],
    }

"""The true landmark and box of every phrase in the houses' instructions, as lines of a GEL-R2R file."""

from functools import cache

from gela_envs.indoor.data import gel_writer
from gela_envs.indoor.data.views import snap
from gela_envs.indoor.houses.directions import Guide, Mention
from gela_envs.indoor.houses.episodes import Record
from gela_envs.indoor.houses.sight import Sight
from gela_envs.language.grammar import Passage
from gela_envs.language.vocabulary import Vocabulary


class HouseLabeller:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._writer, self._box = gel_writer.GelWriter(vocabulary), cache(Sight.box)

    def label(self, guide: Guide, record: Record, route: list[int], passages: list[Passage[Mention]]) -> Record:
        labels = {
            f"{record['path_id']}_{index}": (passage.text, self._mentions(guide, route, passage))
            for index, passage in enumerate(passages)
        }
        return self._writer.line(guide.building, route, int(snap(record["heading"], 0.0)), labels)

    def _mentions(self, guide: Guide, route: list[int], passage: Passage[Mention]) -> list[gel_writer.GelPhrase]:
        found = []
        for start, end, mention in passage.phrases:
            if box := self._box(guide.sight, route[mention.step], thing := mention.thing):
                name, boxes = " ".join(filter(None, thing.look)), [(mention.step, box)]
                found.append(
                    gel_writer.GelPhrase((start, end), name, "scene" if thing.sort == "room" else "object", boxes)
                )
        return found

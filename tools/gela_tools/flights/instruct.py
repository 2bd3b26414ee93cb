"""The page that replays flights and takes their descriptions."""

import threading
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from gela_core import InputError
from gela_core.files import exclusively, write_json
from gela_envs.pictures import panels
from gela_tools.flights.drafts import Draft, Viewer, draft_path, read_drafts
from gela_tools.flights.review import review
from gela_tools.pages import whole_page
from gela_tools.pages.server import serving

_PATIENCE_S = 7 * 24 * 3600
_SIDE = 448  # pixels


class _Moment(msgspec.Struct):
    flight: str
    step: int


class _Description(msgspec.Struct):
    flight: str
    text: str


class _Desk:
    """Every flight gets one description before any gets a second, so that a writer seldom repeats themself."""

    def __init__(self, folder: Path, viewer: Viewer, each: int) -> None:
        self._folder, self._viewer, self._each, self._drafts = folder, viewer, each, read_drafts(folder)
        self.finished = threading.Event()

    def next(self, question: dict[str, Any]) -> dict[str, Any]:
        name = min(self._drafts, key=lambda name: (len(self._drafts[name].instructions), self._drafts[name].scene))
        if not (left := sum(max(self._each - len(draft.instructions), 0) for draft in self._drafts.values())):
            self.finished.set()
        return {"flight": name, "steps": len(self._drafts[name].moves), "left": left}

    def frame(self, question: _Moment) -> dict[str, str]:
        draft = self._draft(question.flight)
        rgb, _ = self._viewer.look(draft.scene, draft.poses[min(max(question.step, 0), len(draft.moves))])
        return {"frame": panels.as_data_uri(panels.frame_panel(rgb, _SIDE))}

    def submit(self, question: _Description) -> dict[str, Any]:
        draft, text = self._draft(question.flight), question.text.strip()
        repeated = ["This flight has that very description. Say it in other words."] * (text in draft.instructions)
        if problems := [*review(text, draft.moves), *repeated]:
            return {"problems": problems}
        longer = msgspec.structs.replace(draft, instructions=[*draft.instructions, text])
        write_json(draft_path(self._folder, question.flight), longer, indent=1)
        self._drafts[question.flight] = longer
        return self.next({})

    def _draft(self, name: str) -> Draft:
        if name not in self._drafts:
            raise InputError("There is no such flight. Reload the page.")
        return self._drafts[name]


def collect_instructions(folder: Path, viewer: Viewer, each: int, port: int, ready: Callable[[str], None]) -> None:
    """Serve the page until every flight has `each` descriptions. Each is saved as it is accepted."""
    with exclusively(folder):
        desk = _Desk(folder, viewer, each)
        if desk.next({})["left"]:
            routes: dict[str, Any] = {"/next": desk.next, "/frame": desk.frame, "/submit": desk.submit}
            with serving(whole_page(files(__package__), "instruct"), routes, port) as address:
                ready(address)
                desk.finished.wait(_PATIENCE_S)

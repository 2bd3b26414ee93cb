"""The page that replays flights and takes their descriptions."""

import hashlib
import threading
import time
from collections.abc import Callable, Collection
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from gela_core import InputError
from gela_core.files import exclusively
from gela_envs.pictures import panels
from gela_tools.flights.drafts import Draft, Viewer, draft_names, draft_path, read_draft, save_descriptions
from gela_tools.flights.review import review
from gela_tools.pages import whole_page
from gela_tools.pages.server import serving

_PATIENCE_S = 7 * 24 * 3600
_HELD_S = 3600  # so long, other writers get a flight that one has been given only if there is no other
_MOST_LISTED = 100
_SIDE = 448  # pixels


class _Wish(msgspec.Struct):
    writer: str = ""  # one tab of a browser
    skipped: list[str] = []  # flights, the latest last
    flight: str | None = None  # that it was on, if it has been reloaded


class _FlightMoment(msgspec.Struct):
    flight: str
    step: int


class _WrittenInstruction(_Wish, kw_only=True):
    flight: str
    text: str
    key: str | None = None  # the flight's, when it was watched
    overrule: bool = False  # save it in spite of the advice
    replaces: str | None = None  # a saved description


class _Desk:
    """Answers the page's requests. It reads the folder for each, since its owner may change it at any time."""

    def __init__(self, folder: Path, viewer: Viewer, each: int, scenes: Collection[int] | None) -> None:
        self._folder, self._viewer, self._each, self._scenes = folder, viewer, each, scenes
        self._held: dict[str, tuple[str, float]] = {}  # each writer's flight, and since when
        self.finished = threading.Event()

    def wanting(self) -> tuple[dict[str, Draft], list[str]]:
        """Returns the flights that need more descriptions, and what is wrong with those that cannot be shown."""
        drafts, faults = self._drafts()
        return {name: each for name, each in drafts.items() if len(each.instructions) < self._each}, faults

    def next(self, question: _Wish) -> dict[str, Any]:
        """Returns the next flight to describe. Each gets one description before any gets a second."""
        wanting, faults = self.wanting()
        if faults and not wanting:
            return {"flight": "", "steps": 0, "left": len(faults), "obstacle": faults[0]}
        if not wanting:
            self.finished.set()
            return {"flight": "", "steps": 0, "left": 0}
        left, now = sum(self._each - len(each.instructions) for each in wanting.values()), time.monotonic()
        try:
            showable = self._viewer.showable({each.scene for each in wanting.values()})
        except InputError as error:
            return {"flight": "", "steps": 0, "left": left, "obstacle": str(error)}
        self._held.pop(question.writer, None)
        taken = {name for name, since in self._held.values() if now - since < _HELD_S}
        skips = {name: place for place, name in enumerate(question.skipped, start=1)}

        def turn(name: str) -> tuple[int, ...]:
            draft = wanting[name]
            return name != question.flight, name in taken, skips.get(name, 0), len(draft.instructions), draft.scene

        name = min((name for name, each in wanting.items() if each.scene in showable), key=turn)
        self._held[question.writer] = name, now
        return self._task(name, wanting[name]) | {"left": left}

    def saved(self, question: dict[str, Any]) -> dict[str, Any]:
        """The descriptions of the flights that changed last."""
        drafts, _ = self._drafts()
        names = sorted(drafts, key=lambda name: -draft_path(self._folder, name).stat().st_mtime_ns)
        found = (
            self._task(name, drafts[name]) | {"text": text, "overruled": drafts[name].overruled.get(text, [])}
            for name in names
            for text in drafts[name].instructions
        )
        return {"saved": list(islice(found, _MOST_LISTED))}

    def frame(self, question: _FlightMoment) -> dict[str, str]:
        draft = read_draft(self._folder, question.flight)
        rgb, _ = self._viewer.look(draft.scene, draft.poses[min(max(question.step, 0), len(draft.moves))])
        return {"frame": panels.as_data_uri(panels.frame_panel(rgb, _SIDE))}

    def submit(self, question: _WrittenInstruction) -> dict[str, Any]:
        name, text = question.flight, question.text.strip()
        texts = (draft := read_draft(self._folder, name)).instructions
        if question.key not in (None, self._task(name, draft)["key"]):
            raise InputError(f"The flight {name} has changed since you watched it. Reload the page.")
        if not text or (text in texts and text != question.replaces):
            cause = "This flight has that very description. Say it in other words." if text else "Write something."
            return {"problems": [cause]}
        if (advice := list(review(text, draft.moves))) and not question.overrule:
            return {"problems": advice, "may_overrule": True}
        at = texts.index(question.replaces) if question.replaces in texts else len(texts)
        save_descriptions(self._folder, name, [*texts[:at], text, *texts[at + 1 :]], draft.overruled | {text: advice})
        return self.next(_Wish(question.writer, question.skipped)) | {"saved": name}

    def _drafts(self) -> tuple[dict[str, Draft], list[str]]:
        """Returns the flights that can be read and shown, and what is wrong with each of the others."""
        drafts, faults = {}, []
        for name in draft_names(self._folder):
            try:
                draft = read_draft(self._folder, name)
                if self._scenes is None or draft.scene in self._scenes:
                    self._viewer.require_world_of(name, draft)
                    drafts[name] = draft
            except InputError as error:
                faults.append(str(error))
        return drafts, faults

    def _task(self, name: str, draft: Draft) -> dict[str, Any]:
        """Returns what the page shows of a flight, with a key that changes when the flight or its folder does."""
        identity = repr((str(self._folder.resolve()), name, draft.scene, draft.start, draft.moves))
        return {"flight": name, "steps": len(draft.moves), "key": hashlib.sha256(identity.encode()).hexdigest()}


def collect_instructions(
    folder: Path,
    viewer: Viewer,
    each: int,
    port: int,
    ready: Callable[[str], None],
    scenes: Collection[int] | None = None,
    stay: bool = False,
) -> None:
    """Serve the page until every flight has `each` descriptions, or if it is to `stay`, until Ctrl-C."""
    with exclusively(folder):
        desk = _Desk(folder, viewer, each, scenes)
        if stay or desk.wanting()[0]:
            routes: dict[str, Any] = {"/next": desk.next, "/saved": desk.saved, "/frame": desk.frame}
            routes["/submit"] = desk.submit
            with serving(whole_page(files(__package__), "instruct"), routes, port) as address:
                ready(address)
                if not (threading.Event() if stay else desk.finished).wait(_PATIENCE_S):
                    raise TimeoutError("The page has been served for a week. Run the same command to go on.")

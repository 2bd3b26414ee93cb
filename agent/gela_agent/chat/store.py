"""The answers that have been paid for, all from one model."""

import hashlib
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from gela_agent.chat.replies import VERSION, Answer
from gela_core import InputError
from gela_core.cache import digest
from gela_core.files import write_json
from gela_core.reading import read_own

_ORIGIN_VERSION = 1


class _Origin(msgspec.Struct):
    """What a folder's answers for one endpoint and model name have in common."""

    identity: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    served_model: str = ""  # as the replies name it
    version: int = _ORIGIN_VERSION


class AnswerStore:
    """A file for each request in a folder. Without a folder, the answers are in memory.

    A model's weights cannot be seen through a server, so the store's `identity` stands for them. It moves with the
    folder, and is new in a folder that has no answers.
    """

    def __init__(self, folder: Path | None, endpoint: str, model: str) -> None:
        self._folder, self._endpoint = folder, endpoint
        self._in_memory: dict[str, Answer] = {}
        self._origin_path = folder / f"{digest((endpoint, model))}.origin" if folder else None
        self._origin = _Origin()
        self._is_origin_saved = False
        if folder and self._origin_path and any(folder.glob("??/*.json")):
            with suppress(InputError):  # the answers are another model's, or the file is damaged
                self._origin = read_own(self._origin_path, _Origin, "record of a cache's model", _ORIGIN_VERSION)
                self._is_origin_saved = True

    @property
    def identity(self) -> str:
        return self._origin.identity

    def name_of(self, request: dict[str, Any]) -> str:
        return hashlib.sha256(msgspec.json.encode([self._endpoint, request], order="sorted")).hexdigest()

    def find(self, name: str) -> Answer | None:
        if not self._folder:
            return self._in_memory.get(name)
        try:
            return read_own(_path(self._folder, name), Answer, "cached answer", VERSION)
        except InputError:  # it has not been asked yet, or the file is damaged
            return None

    def keep(self, name: str, answer: Answer) -> None:
        if not self._folder:
            self._in_memory[name] = answer
            return
        with suppress(FileNotFoundError):  # the same command ran twice at once, and the other has cleared up
            self._save_origin()
            write_json(_path(self._folder, name), answer)

    def withdraw(self, names: Iterable[str]) -> None:
        """Remove answers that were wrongly accepted. The new identity voids the episodes that were built on them."""
        for name in names:
            self._in_memory.pop(name, None)
            if self._folder:
                _path(self._folder, name).unlink(missing_ok=True)
        self._origin = _Origin(served_model=self._origin.served_model)
        self._is_origin_saved = False
        if self._origin_path and self._origin_path.exists():
            self._save_origin()

    def require_same_model(self, answer: Answer) -> None:
        known = self._origin.served_model
        if answer.model and not known:
            self._origin.served_model = answer.model
            self._is_origin_saved = False
        elif answer.model and answer.model != known:
            afresh = f"give a new --cache, or delete {self._folder}" if self._folder else "run it again"
            raise InputError(
                f"{self._endpoint} answered with the model {answer.model[:200]!r}, but earlier answers came from "
                f"{known[:200]!r}, and one score cannot stand for two. Serve that one again to go on. To start afresh, "
                f"{afresh}. If the name stands for several models, name one of them."
            )

    def _save_origin(self) -> None:
        if self._origin_path and not self._is_origin_saved:
            write_json(self._origin_path, self._origin)
            self._is_origin_saved = True


def _path(folder: Path, name: str) -> Path:
    return folder / name[:2] / f"{name}.json"

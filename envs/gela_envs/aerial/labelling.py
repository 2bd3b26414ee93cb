"""Grounding labels for recorded flights, from a detector's matches that come in the text's order."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gela_core.cache import digest
from gela_core.files import writing
from gela_core.progress import tracked
from gela_envs.aerial.labels.phrases import FlightPhrase, Labelled, Seen
from gela_envs.language.pace import lead, log_fit
from gela_envs.language.phrases import PHRASES_VERSION, noun_phrases
from gela_sim_bridge.pose import Pose

# From frames and phrases to scores (frames, phrases) and boxes (frames, phrases, 4) in shares of the frame.
Detect = Callable[[np.ndarray, Sequence[str]], tuple[np.ndarray, np.ndarray]]

_SPREAD = 0.3  # how far a phrase's share of the text usually is from its frames' share of the flight
_MOST_AREA = 0.6  # of the frame; a larger box means the whole scene, and points at nothing


def in_order(gains: np.ndarray) -> np.ndarray:
    """Returns a phrase for each frame, never earlier than the frame before's, with the largest sum of gains."""
    totals = np.zeros((len(gains) + 1, gains.shape[1]))
    for frame, row in enumerate(gains):
        totals[frame + 1] = np.maximum.accumulate(totals[frame]) + row
    chosen, latest = np.empty(len(gains), np.int64), gains.shape[1] - 1
    for frame in reversed(range(len(gains))):
        chosen[frame] = latest = int(totals[frame + 1, : latest + 1].argmax())
    return chosen


class FlightLabeller:
    """Labels an aerial world's flights. It looks at every `stride`th pose of a route, once for all its instructions."""

    def __init__(self, world: Any, detect: Detect, stride: int, threshold: float) -> None:
        self._world, self._detect, self._stride, self._threshold = world, detect, stride, threshold

    def write(self, out: Path, detector_digest: str) -> dict[str, int]:
        """Returns the coverage. Until it is whole the file has another name, and a second call goes on with that."""
        dataset = self._world.dataset
        settings = (dataset.key, self._world.options.rgb_size, detector_digest, self._stride, self._threshold)
        partial = out.with_name(f"{out.name}.{digest((PHRASES_VERSION, settings))[:8]}.partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        with writing(partial), partial.open("a+b") as file:
            file.seek(0)
            written = file.read()
            whole_lines = written[: written.rfind(b"\n") + 1]  # a kill may have cut the last
            file.truncate(len(whole_lines))
            done = {each.episode_id: each for each in msgspec.json.Decoder(Labelled).decode_lines(whole_lines)}
            by_scene = np.lexsort((dataset.flights, dataset.scenes)).tolist()
            waiting = [episode for episode in by_scene if dataset.ids[episode] not in done]
            for twins in tracked([list(each) for _, each in groupby(waiting, key=dataset.flights.item)], "flights"):
                done |= {record.episode_id: record for record in self._label(twins)}
                file.write(msgspec.json.Encoder().encode_lines([done[dataset.ids[each]] for each in twins]))
                file.flush()
        partial.rename(out)
        tally = Counter(instructions=len(dataset.ids), phrases=sum(len(noun_phrases(text)) for text in dataset.texts))
        for record in done.values():
            boxes = sum(len(phrase.seen) for phrase in record.phrases)
            tally.update(labelled_instructions=int(boxes > 0), labelled_phrases=len(record.phrases), boxes=boxes)
        return dict(tally)

    def _label(self, twins: list[int]) -> Iterator[Labelled]:
        dataset = self._world.dataset
        flight, texts = dataset.flight(twins[0]), [dataset.texts[each] for each in twins]
        spans = list(map(noun_phrases, texts))
        names = sorted({_query(text, span) for text, own in zip(texts, spans, strict=True) for span in own})
        if names:
            poses = [Pose(*row) for row in flight.reference[:: self._stride].tolist()]
            scores, boxes = self._detect(self._world.views(flight.scene, poses), names)
        for episode, text, own in zip(twins, texts, spans, strict=True):
            columns = [names.index(_query(text, span)) for span in own]
            phrases = list(self._phrases(text, own, scores[:, columns], boxes[:, columns])) if own else []
            yield Labelled(dataset.ids[episode], phrases)

    def _phrases(
        self, text: str, spans: list[tuple[int, int]], scores: np.ndarray, boxes: np.ndarray
    ) -> Iterator[FlightPhrase]:
        areas = (boxes[..., 2:] - boxes[..., :2]).prod(axis=2)
        gains = np.log(np.maximum(scores / self._threshold, 1)) * ((areas > 0) & (areas < _MOST_AREA))
        # A phrase that is said twice scores the same both times, so its place in the text has to decide.
        leads = lead(np.linspace(0, 1, len(gains))[:, None], np.mean(spans, axis=1) / len(text), _SPREAD)
        chosen = in_order(gains * np.exp(log_fit(leads)))
        for number, span in enumerate(spans):
            if frames := np.flatnonzero((chosen == number) & (gains[:, number] > 0)).tolist():
                corners = (boxes[frames, number].astype(float) * (2, 1, 2, 1)).round(4).tolist()  # x runs to 2
                seen = [Seen(frame * self._stride, tuple(box)) for frame, box in zip(frames, corners, strict=True)]
                yield FlightPhrase(span, (seen[0].step, seen[-1].step), seen=seen, text=text[slice(*span)])


def _query(text: str, span: tuple[int, int]) -> str:
    return "a " + text[slice(*span)].lower()

"""Labels of flights' phrases: making them with a detector, reading them, and what the pointer is taught by them."""

import json
from itertools import combinations_with_replacement

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.city import episode, write_split
from tests.hub import require_model

from gela_envs import Behaviour, InputError, rollout
from gela_envs.aerial.labelling import FlightLabeller, in_order
from gela_envs.aerial.landmarks import FlightLabels
from gela_envs.aerial.task import AERIAL
from gela_envs.language.hub import DETECTOR

TEXT = "Fly to the red tower, then pass the old pond and land by the blue dome."


@pytest.fixture
def data(tmp_path):
    words = {"instruction_text": TEXT}
    twins = [episode(name, [1] * count, instruction=words) for name, count in (("A", 11), ("B", 11), ("C", 7))]
    (write_split(tmp_path / "data", twins) / "BUILT_IN_CITIES").touch()
    return tmp_path / "data"


def opened(data, **options):
    return AERIAL.options(data=data, rgb_size=8, depth_size=8, **options).open()


def detect(frames, phrases):
    """The tower is seen in the first two frames and the dome in the third. The pond comes too early."""
    seen = {"a red tower": [0.5, 0.5, 0.1], "a old pond": [0.3, 0, 0], "a blue dome": [0, 0, 0.4]}
    scores = np.array([seen[phrase][: len(frames)] for phrase in phrases]).T
    return scores, np.broadcast_to([0.25, 0.1, 0.5, 0.4], (*scores.shape, 4))


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 4))
def test_the_order_kept_is_the_best_there_is(seed, frames, phrases):
    gains = np.random.default_rng(seed).random((frames, phrases))
    best = max(combinations_with_replacement(range(phrases), frames), key=lambda each: gains[range(frames), each].sum())
    assert tuple(in_order(gains)) == best


def test_labels_keep_the_texts_order_and_teach_both_grounding_and_the_pointer(data):
    tally = FlightLabeller(opened(data), detect, 4, 0.05).write(data / "train_gel.jsonl", "mine")
    assert tally == {"instructions": 3, "phrases": 9, "labelled_instructions": 3, "labelled_phrases": 5, "boxes": 8}
    (flown,) = rollout(world := opened(data), None, [0], Behaviour())
    sightings = FlightLabels(world, (2, 8)).of(flown)
    named = [(each.step, world.vocabulary.words(flown.instruction[each.words])[-1]) for each in sightings]
    assert (named, sightings[0].box, sightings[0].views.tolist()) == (
        [(0, "tower"), (4, "tower"), (8, "dome")],
        (0.5, 0.1, 1, 0.4),
        [2, 3],
    )
    assert flown.targets["words"].tolist() == [[3, 5]] * 5 + [[5, 17]] * 3 + [[15, 17]] + [[15, 18]] * 3
    assert flown.targets["sights"][:, 0].tolist() == [0.375, -1, -1, -1] * 3
    assert flown.targets["corner"].tolist() == [[0, 55 - 5 * step] for step in range(12)]


def test_a_phrase_that_is_said_again_is_labelled_again(tmp_path):
    text = {"instruction_text": "Pass the building, turn at the building, and later land on the building."}
    (write_split(tmp_path, [episode("A", [1] * 35, instruction=text)]) / "BUILT_IN_CITIES").touch()

    def always(frames, phrases):
        return np.full((len(frames), 1), 0.5), np.broadcast_to([0.25, 0.1, 0.5, 0.4], (len(frames), 1, 4))

    FlightLabeller(opened(tmp_path), always, 4, 0.1).write(labels := tmp_path / "train_gel.jsonl", "mine")
    assert [each["steps"] for each in json.loads(labels.read_text())["phrases"]] == [[0, 8], [12, 20], [24, 32]]
    assert labels in opened(tmp_path).files


def test_a_landmarks_place_in_the_frame_follows_the_drone(tmp_path):
    phrase = {"span": [7, 20], "steps": [0, 6], "box": [[38, 18, -9], [42, 22, 0]]}
    record = episode("A", [2] * 3 + [3] * 3, instruction={"instruction_text": TEXT}, phrases=[phrase])
    (flown,) = rollout(
        AERIAL.options(data=write_split(tmp_path, [record]), simulator="none").open(), None, [0], Behaviour()
    )
    ahead, turned = 0.75, 0.5 + np.tan(np.arctan(0.5) + np.pi / 12) / 2
    assert flown.targets["sights"][:, 0] == pytest.approx([ahead, turned, 2, 2, 2, turned, ahead])


def test_labelling_looks_once_at_a_flight_and_resumes_after_a_kill(data, tmp_path):
    looked = []

    def failing(frames, phrases):
        looked.append(len(frames))
        if len(looked) == 2:
            raise KeyboardInterrupt
        return detect(frames, phrases)

    labeller = FlightLabeller(opened(data), failing, 4, 0.05)
    with pytest.raises(KeyboardInterrupt):
        labeller.write(tmp_path / "a.jsonl", "mine")
    (partial,) = tmp_path.glob("a.jsonl*.partial")
    partial.write_bytes(partial.read_bytes() + b'{"episode_id": "C", "phr')
    assert labeller.write(tmp_path / "a.jsonl", "mine") == labeller.write(tmp_path / "b.jsonl", "mine")
    assert (looked[:3], (tmp_path / "a.jsonl").read_bytes()) == ([3, 2, 2], (tmp_path / "b.jsonl").read_bytes())


def test_labelling_does_not_go_on_with_another_phrase_finders_labels(data, tmp_path, monkeypatch):
    def stopped(frames, phrases):
        raise KeyboardInterrupt

    for version in (1, 2):
        monkeypatch.setattr("gela_envs.aerial.labelling.PHRASES_VERSION", version)
        with pytest.raises(KeyboardInterrupt):
            FlightLabeller(opened(data), stopped, 4, 0.05).write(tmp_path / "a.jsonl", "mine")
    assert len(list(tmp_path.glob("a.jsonl*.partial"))) == 2


def test_labels_that_do_not_fit_are_refused(data, tmp_path):
    with pytest.raises(InputError, match="gela data ground --task aerial"):
        FlightLabels(opened(data), (2, 8))
    with pytest.raises(InputError, match=r"train_gel\.jsonl does not exist"):
        FlightLabels(opened(data), (2, 8), str(tmp_path))
    phrase = {"span": [7, 20], "steps": [0, 4], "text": "the red tower"}
    for changes, cause in (
        ({"phrases": [phrase | {"text": "the red spire"}]}, "are not 'the red spire'"),
        ({"phrases": [phrase | {"seen": [[0, [0, 0, 5, 1]]]}]}, "line 1"),
        ({"version": 2}, "Upgrade gela-nav"),
    ):
        (data / "train_gel.jsonl").write_text(json.dumps({"episode_id": "A", "phrases": [phrase]} | changes))
        with pytest.raises(InputError, match=cause):
            FlightLabels(opened(data), (2, 8))


@pytest.mark.slow
def test_the_real_detector_finds_a_red_disc_and_the_command_runs(gela, data):
    import torch

    from gela_agent.encoders.detector import Detector

    require_model(DETECTOR)
    frame = cv2.circle(np.full((224, 224, 3), 220, np.uint8), (160, 60), 30, (220, 20, 20), -1)
    scores, boxes = Detector(DETECTOR, torch.device("cpu"))(frame[None], ["a red circle", "a bicycle"])
    assert scores[0, 0] > 10 * scores[0, 1]
    assert 224 * boxes[0, 0] == pytest.approx([130, 30, 190, 90], abs=5)
    flags = ["--task", "aerial", "--data", data, "--stride", "20", "--json", "--out", data / "train_gel.jsonl"]
    code, printed, _ = gela("data", "ground", *flags)
    assert (code, json.loads(printed)["phrases"], gela("data", "ground", *flags)[0]) == (0, 9, 2)

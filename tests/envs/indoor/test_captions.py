"""NavGPT's four folders of captions."""

import gymnasium as gym
import pytest
from tests.toy import POSITIONS

from gela_envs import InputError
from gela_envs.indoor.data.caption_features import CaptionFeatures

LISTED = [f"down: rug {way}\nmiddle: door {way}\ntop: lamp {way}" for way in range(8)]


def seen(toy, entry, name="line.json"):
    folder = toy.write(f"captions/{name}", dict.fromkeys(POSITIONS, entry)).parent
    env = gym.make("gela_envs:R2R-v0", observation="text", captions=folder, **toy.options)
    return env.reset()[0]


def test_one_text_with_headings_gives_what_the_list_does(toy):
    whole = "".join(f"heading {45 * way} - {45 * way + 45}:\n{text}\n" for way, text in enumerate(LISTED))
    expected = seen(toy, LISTED)["surroundings"]
    assert seen(toy, whole)["surroundings"] == expected == "Ahead: door 0\nRight: door 2\nBehind: door 4\nLeft: door 6"


def test_a_sentence_for_each_direction_serves_at_every_level(toy):
    observation = seen(toy, [f"Seen here: a door,\nnumber{way}." for way in range(8)])
    assert observation["choices"].splitlines()[1].endswith("2.0 m: seen here: a door, number2.")
    features = CaptionFeatures(toy.root / "captions", 20)
    views = next(iter(features))[2][:, features.words.index("number2")]
    assert (views[[3, 15, 27]].all(), views[21]) == (True, 0)


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("line_summarized.json", "A hall."),
        ("line.json", "A hall."),
        ("line.json", ["down: a rug\ntop: a lamp"] * 8),
        ("line.json", [{"lamp": {"heading": 6, "distance": 1}}] * 8),
    ],
)
def test_what_has_no_directions_or_lacks_a_level_is_refused_with_the_folders_to_use(toy, name, entry):
    with pytest.raises(InputError, match="observations_list, observations_list_summarized or observations"):
        seen(toy, entry, name)

import av
import gymnasium as gym
import numpy as np
import pytest

from gela_envs import InputError
from gela_envs.pictures.panels import SIDE


def frames(path):
    with av.open(path) as video:
        assert (video.streams.video[0].codec.name, video.streams.video[0].format.name) == ("h264", "yuv420p")
        return [frame.to_ndarray(format="rgb24") for frame in video.decode()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("R2R", {}),
        ("CVDN", {}),
        ("AerialVLN", {"split": "short_val_unseen"}),
        ("AerialVLN", {"split": "test", "simulator": "none"}),
    ],
)
def test_gymnasiums_recorder_films_every_step(name, options, tmp_path):
    env = gym.make(f"gela_envs:{name}-v0", render_mode="rgb_array", **{"split": "val_unseen"} | options)
    with gym.wrappers.RecordVideo(env, tmp_path / "videos") as recorded:
        recorded.reset(seed=0)
        pictures = [(recorded.step(1), recorded.render())[1] for _ in range(2)]
    assert (pictures[0] != pictures[1])[:SIDE].any()
    assert len(frames(next((tmp_path / "videos").glob("*.mp4")))) >= 3


def test_a_batch_gives_a_picture_for_each_agent_and_other_modes_are_refused():
    env = gym.make_vec("gela_envs:R2R-v0", 2, split="val_unseen", render_mode="rgb_array")
    env.reset(seed=0)
    assert np.not_equal(*env.render()).any()
    with pytest.raises(InputError, match="rgb_array"):
        gym.make_vec("gela_envs:R2R-v0", 2, render_mode="ascii")


@pytest.mark.slow
def test_an_evaluations_video_shows_what_the_drone_saw(gela, tmp_path):
    flags = ["--task", "aerial", "--split", "short_val_unseen@1", "--rgb-size", "64", "--depth-size", "64"]
    assert gela("eval", "teacher", *flags, "--video", tmp_path / "a: film.mp4")[0] == 0
    env = gym.make("gela_envs:AerialVLN-v0", split="short_val_unseen@1", rgb_size=SIDE)
    film, seen = frames(tmp_path / "a: film.mp4"), env.reset()[0]["rgb"]
    assert len(film) == len(env.unwrapped.world.dataset.flight(0).actions) + 5
    assert np.abs(film[0][:SIDE, :SIDE].astype(int) - seen).mean() < 8

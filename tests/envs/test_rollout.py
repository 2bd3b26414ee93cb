import gc
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays
from msgspec.structs import asdict, replace

from gela_envs import Behaviour, Ending, InputError, TaskEnv, Trajectory, rollout
from gela_envs.gym_api import WorldEnv
from gela_envs.indoor.tasks.r2r import R2R
from gela_envs.indoor.world.baselines import RandomWalk
from gela_envs.task import Stop


def world(agents=3, split="val_unseen", **options):
    return R2R.options(split=split, observation="indices", **options).open(agents)


def test_each_episode_runs_once_and_alike_whatever_runs_beside_it():
    def run(agents):
        ended = rollout(world(agents), RandomWalk(), range(25), Behaviour(teacher_share=0.3, seed=4))
        return sorted(trajectory.to_bytes() for trajectory in ended)

    assert len(set(run(1))) == 25
    assert run(1) == run(7)


def test_the_mixture_executes_the_teachers_action_at_its_share_and_records_the_chance():
    ended = list(rollout(world(16), Stop(), range(800), Behaviour(teacher_share=0.75)))
    followed = np.array([trajectory.actions[0] == trajectory.teacher_actions[0] for trajectory in ended])
    assert followed.mean() == pytest.approx(0.75, abs=0.05)
    assert np.exp([each.log_probs[0] for each in ended]) == pytest.approx(np.where(followed, 0.75, 0.25))


def test_an_episode_is_given_up_at_its_first_long_disagreement_with_the_teacher():
    whole, cut = (
        {each.episode_id: each for each in rollout(world(16), RandomWalk(), range(90), Behaviour(0.3, patience=limit))}
        for limit in (None, 2)
    )
    for name, each in whole.items():
        astray = each.actions != each.teacher_actions
        steps = min([*(2 + np.flatnonzero(astray[:-1] & astray[1:])), each.decisions])
        assert cut[name].actions.tolist() == each.actions[:steps].tolist()
        assert cut[name].ending == (each.ending if steps == each.decisions else Ending.OUT_OF_STEPS)
    assert 10 < sum(each.ending == Ending.OUT_OF_STEPS for each in cut.values()) < 90


def test_running_out_of_steps_keeps_the_final_state():
    (trajectory,) = rollout(world(max_steps=2), None, [0], Behaviour())
    assert trajectory.ending == Ending.OUT_OF_STEPS
    assert (trajectory.decisions, len(trajectory.observations["view_index"])) == (2, 3)


def test_a_finished_rollout_lets_go_of_its_agent_without_the_garbage_collector():
    agent = Stop()
    held = weakref.ref(agent)
    list(rollout(world(), Stop(), [0], Behaviour()))  # compiling makes cycles of its own
    gc.disable()
    try:
        list(rollout(world(), agent, range(5), Behaviour()))
        del agent
        assert held() is None
    finally:
        gc.enable()


def test_an_unlabelled_split_has_no_teacher():
    with pytest.raises(InputError, match="no teacher"):
        list(rollout(world(split="test"), None, [0], Behaviour()))
    (trajectory,) = rollout(world(split="test"), RandomWalk(), [0], Behaviour())
    assert trajectory.metrics == {}
    assert not trajectory.rewards.any()


@pytest.fixture(scope="module")
def trajectory():
    return next(rollout(world(), None, [0], Behaviour()))


@given(array=arrays.arrays(arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(min_side=0)))
def test_trajectories_survive_their_codec(trajectory, array):
    sent = replace(trajectory, observations={"anything": array.T})
    np.testing.assert_equal(asdict(Trajectory.from_bytes(sent.to_bytes())), asdict(sent))


class LookAlike:
    """It has all that a world has, but is none."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


@pytest.mark.parametrize(
    "use",
    [
        lambda: next(rollout(LookAlike(world()), None, [0], Behaviour())),
        lambda: WorldEnv(LookAlike(world(1))),
        lambda: world(wrappers=(LookAlike,)),
    ],
)
def test_what_is_no_world_is_refused(use):
    with pytest.raises(InputError, match=r"is a LookAlike, which is no world.*gela_envs\.WorldWrapper"):
        use()


def test_a_keyword_that_the_task_lacks_is_refused_even_as_none():
    with pytest.raises(InputError, match="no setting `supervision`"):
        TaskEnv("r2r", supervision=None)
    assert TaskEnv("cvdn", supervision=None, split="val_seen").world.labelled

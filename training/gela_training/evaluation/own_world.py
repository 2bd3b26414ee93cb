"""The world that an agent is run in: what its run remembers, what it needs, and what differs from its training."""

import re
from collections.abc import Mapping
from copy import copy
from pathlib import Path
from typing import Any

from gela_agent import Policy
from gela_agent.checkpoint import Checkpoint, frame_inputs, read_trained_on, text_inputs
from gela_core import InputError
from gela_core.identity.digests import differing, file_digest, require_same_inputs, shown_inputs
from gela_envs import Agent, Task, World, WorldOptions, find_task, served_settings
from gela_envs.aerial.exported import ExportedPolicy
from gela_envs.gym_api import WorldEnv, WorldVectorEnv
from gela_envs.indoor.maps.world import with_map_moves
from gela_sim_bridge.policy.client import PolicyClient
from gela_training.config.train import TrainConfig
from gela_training.runs.checkpoints import run_of
from gela_training.runs.mirror import is_uri
from gela_training.runs.run import find_checkpoint

_EPISODES = ("split", "scenes", "episode_ids")  # those that it was trained on
_IN_CHECKPOINT = ("tokenizer", "max_tokens", "truncation", "max_candidates")


def own_world(config: TrainConfig, policy: str | Path | None = None) -> dict[str, Any]:
    """Returns the options by which the world that a run or its checkpoint is scored in differs from the usual one."""
    task = find_task(config.task)
    left_out, usual = (*_EPISODES, *_IN_CHECKPOINT, *task.Options.TRAINING), task.options()
    features = _features(config, policy)
    return {
        name: value
        for name, value in (dict(config.options) | ({"features": features} if features else {})).items()
        if name not in left_out and task.has(name) and value != getattr(usual, name)
    }


def _features(config: TrainConfig, policy: str | Path | None) -> str | None:
    """Returns those of the stage that a checkpoint is from, or else the last stage's."""
    *earlier, last = (stage.features or config.features for stage in config.active_stages.values())
    if policy and set(earlier) - {last}:
        trained_on = set(read_trained_on(find_checkpoint(policy)).get("features", ()))
        for path in (last, *earlier):
            if path and Path(path).is_file() and file_digest(Path(path)) in trained_on:
                return path
    return last


def own_split(config: TrainConfig) -> str:
    """Returns the split that a run is scored on if no split is named."""
    kind = re.match("short_|pilot_", config.split.removeprefix("varied_"))
    return f"{kind[0] if kind else ''}val_unseen"


def config_of(policy: object) -> TrainConfig | None:
    run = run_of(policy)
    return run.read_config(own_stages=False) if run else None


def remembered(policy: object) -> tuple[str, dict[str, Any]]:
    """Returns a run's task and options. A checkpoint that is in no run knows only its task."""
    source: Any = getattr(policy, "loaded_from", policy)
    if config := config_of(source):
        return str(config.task), own_world(config, source)
    if isinstance(policy, str | Path) and not str(policy).startswith("tcp://"):
        if is_uri(policy) or Path(policy).expanduser().exists():
            return Checkpoint.read(find_checkpoint(policy)).blueprint.interface.task, {}
    elif task := getattr(getattr(policy, "interface", None), "task", None):
        return task, {}
    raise InputError(f"{policy} is not a run or a checkpoint, so it has no task of its own. Check it, or give --task.")


def options_for(policy: object, task: str | Task | type[Task] | None, given: Mapping[str, Any]) -> WorldOptions:
    """Returns the options of a run's own world, as far as the task and the `given` ones leave them."""
    if task is None:
        task, own = remembered(policy)
    else:
        own = remembered(policy)[1] if not is_baseline(policy, task) and run_of(policy) else {}
    chosen = find_task(task)
    return chosen.options(**chosen.options_among(own) | dict(given))


def is_baseline(policy: object, task: str | Task | type[Task] | None) -> bool:
    """Tells whether it names one of the task's baselines. With no task, "teacher" is a run in such a folder."""
    return task is not None and isinstance(policy, str) and policy in find_task(task).baselines()


def make_env(
    policy: Policy,
    task: str | Task | type[Task] | None = None,
    *,
    num_envs: int | None = None,
    render_mode: str | None = None,
    **options: Any,
) -> WorldEnv | WorldVectorEnv:
    """Make the Gymnasium environment that a loaded policy needs: with its words, its frame sizes and its moves.

    A run's policy also gets the run's data, features and wrappers. Keywords are the task's options, such as `split`,
    and override those. With `num_envs` it is a vector environment, whose observations `policy.act` takes as they are.
    """
    asked = options_for(policy.loaded_from or policy, task, options)
    world = policy.interface.for_env(asked.changed(observation="indices")).open(1 if num_envs is None else num_envs)
    try:
        policy.attach(world)
    except InputError:
        world.close()
        raise
    return WorldEnv(world, render_mode) if num_envs is None else WorldVectorEnv(world, render_mode)


def served_options(agent: PolicyClient | ExportedPolicy, options: WorldOptions, given: Mapping[str, Any]) -> Any:
    """Returns the options under which a world speaks as a served or exported policy expects."""
    served = served_settings(agent.description, options.task)
    for name, value in given.items():
        if isinstance(value, int) and value != served.get(name, value):
            raise InputError(f"This policy can run only with {name}={served[name]}, not {value}. Leave it out.")
    return (with_map_moves(options) if served.pop("wrappers", ()) else options).changed(**served)


def other_inputs_in(agent: Agent | None, world: World, allowed: bool) -> list[str]:
    """Returns the roles of the inputs that are not those which the agent was trained with.

    Other features or frame encoders are refused unless they are `allowed`. A text encoder is a part of the policy, as
    its code is, and is taken as it is now.
    """
    if isinstance(agent, Policy):
        trained_on = agent.trained_on
        seen = shown_inputs(world) | frame_inputs(agent.interface)
        edited = differing(trained_on, text_inputs(agent.config))
    elif isinstance(agent, PolicyClient):
        trained_on = agent.description.inputs
        seen = shown_inputs(world)
        edited = []
        allowed &= "panorama_row" not in agent.description.observation  # the server would read its own file
    else:
        return []
    if not allowed:
        require_same_inputs(trained_on, seen)
    return differing(trained_on, seen) + edited


def taking_any_inputs(policy: Policy) -> Policy:
    """Returns a policy that shares its weights, and refuses no features or encoders."""
    twin = copy(policy)
    twin.trained_on = {}
    return twin

"""The world that an agent needs, and what in it is not as the agent was trained."""

from collections.abc import Mapping
from copy import copy
from typing import Any

from gela_agent import Policy
from gela_agent.inputs import frame_inputs, text_inputs
from gela_core import InputError
from gela_core.identity.digests import differing, require_same_inputs, shown_inputs
from gela_envs import Agent, Task, World, WorldOptions
from gela_envs.aerial.exported import ExportedPolicy
from gela_envs.gym_api import WorldEnv, WorldVectorEnv
from gela_envs.indoor.maps.world import with_map_moves
from gela_envs.served import served_settings
from gela_sim_bridge.policy.client import PolicyClient
from gela_training.evaluation.own_world import options_for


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

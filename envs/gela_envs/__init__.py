"""Navigation tasks as Gymnasium environments. Importing this package registers them."""

import gymnasium

from gela_envs.rollout import Agent, Behaviour, rollout
from gela_envs.trajectory import Trajectory
from gela_envs.world import Ending, World
from gela_sim_bridge import InputError

__all__ = ["Agent", "Behaviour", "Ending", "InputError", "Trajectory", "World", "rollout"]

for _task in ("R2R", "CVDN"):
    gymnasium.register(
        f"{_task}-v0",
        entry_point=f"gela_envs.indoor.env:{_task}Env",
        vector_entry_point=f"gela_envs.indoor.env:{_task}VectorEnv",
    )

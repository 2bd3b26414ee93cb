"""Navigation tasks as Gymnasium environments. Importing this package registers them."""

import gymnasium

from gela_core import InputError, SimulatorFault
from gela_envs.rollout import Agent, Behaviour, Step, rollout
from gela_envs.served import served_settings
from gela_envs.trajectory import Trajectory
from gela_envs.world import Ending, World

__all__ = [
    "Agent",
    "Behaviour",
    "Ending",
    "InputError",
    "SimulatorFault",
    "Step",
    "Trajectory",
    "World",
    "rollout",
    "served_settings",
]

for _name, _class in {"R2R": "indoor.env:R2R", "CVDN": "indoor.env:CVDN", "AerialVLN": "aerial.env:Aerial"}.items():
    gymnasium.register(f"{_name}-v0", f"gela_envs.{_class}Env", vector_entry_point=f"gela_envs.{_class}VectorEnv")

"""The class behind `AerialVLN-v0`."""

from functools import partial

from gela_envs.gym_api import BuiltInEnv, TaskVectorEnv


class AerialEnv(BuiltInEnv):
    """AerialVLN: fly a drone through a city by an instruction.

    Actions, `Discrete(8)`
        0 STOP, 1 forward 5 m, 2 and 3 turn left and right 15°, 4 and 5 up and down 2 m, 6 and 7 sidestep
        left and right 5 m.

    Observation
        instruction      token ids, padded with 0
        rgb              (224, 224, 3) uint8, red first; absent with simulator="none"
        depth            (256, 256, 1) float32, where 1 is 100 m or more; likewise
        previous_action  0 at the start
        action_mask      all ones
        text, history, surroundings, choices
                         strings, with observation="text": the instruction, the flight so far, how far the
                         nearest thing ahead is, and a line for each action

    Reward
        A move earns the metres that it takes off the way along the reference path, divided by 5. STOP earns
        2 + 2·nDTW within 20 m, else −2. A collision earns −2. (The benchmark itself has no reward.)

    Ending
        Terminated by STOP or a collision; truncated after 500 steps. A simulator that fails beyond
        `max_restarts` raises `SimulatorFault`.

    Info
        `episode_id`, `instruction`, `action_mask`, `scene`, `pose` (x north, y east, z down, yaw in radians),
        `ending` ("running", "stopped", "collided" or "out_of_steps") and `teacher_action`; with a grid,
        `target_unreachable`. The last step adds `metrics`. A split without goals has no teacher or metrics.

    Arguments
        The fields of `AerialOptions`: `data`, `split`, `simulator`, `rgb_size`, `collisions` and more.
    """

    TASK = "aerial"


AerialVectorEnv = partial(TaskVectorEnv, AerialEnv.TASK)

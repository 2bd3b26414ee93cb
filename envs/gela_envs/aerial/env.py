"""The classes behind `AerialVLN-v0` and `Map2Seq-v0`."""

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
        sign_name, sign_kind, sign_place
                         in a map's scene, as in `Map2SeqEnv`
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


class Map2SeqEnv(BuiltInEnv):
    """map2seq: fly along Manhattan's streets, 3 m up, by directions that people wrote.

    It is as `AerialEnv`, but for the following.

    Observation
        sign_name   (16, 8) token ids: the names of the nearest places in line of sight within 50 m, all round
        sign_kind   (16, 4) token ids: their kinds, such as "pizza restaurant"
        sign_place  (16, 2) float32: each one's bearing in radians to the right, and its distance in metres

        Rows that hold no sign are zeros. Traffic lights and junctions are only in the frames.

    Reward
        STOP succeeds if the nearest node of the street graph is the goal, or is linked with it.

    Ending
        Truncated after 250 steps.

    Info
        `signs` lists each sign's name, kind, bearing and distance. `metrics` also has `tc`, `spd` and `sed`.

    Arguments
        `data` is the folder that holds map2seq/. Without it, the flights are in a small invented town.
    """

    TASK = "map2seq"


AerialVectorEnv = partial(TaskVectorEnv, AerialEnv.TASK)
Map2SeqVectorEnv = partial(TaskVectorEnv, Map2SeqEnv.TASK)

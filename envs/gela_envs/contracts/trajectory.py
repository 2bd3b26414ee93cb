"""One finished episode: what actors return, stores keep and learners replay."""

from typing import Any

import msgspec
import numpy as np

from gela_envs.contracts.transcripts import Turn
from gela_envs.contracts.world import Arrays, Ending

NO_LABEL = -1  # the teacher's action on a split without goals


class Trajectory(msgspec.Struct, frozen=True, eq=False, omit_defaults=True):
    """An episode of T decisions. Nothing in it is specific to a task or a policy."""

    episode_id: str
    instruction: np.ndarray  # (tokens,) ids, without padding
    observations: Arrays  # T rows; one more after OUT_OF_STEPS, for a critic to value the final state
    actions: np.ndarray  # (T,) as executed
    teacher_actions: np.ndarray  # (T,) what the teacher would have done; −1 on a split without goals
    rewards: np.ndarray  # (T,)
    log_probs: np.ndarray  # (T,) of each executed action, under the behaviour that chose it
    weights_version: int  # updates made to the policy that acted
    ending: Ending
    route: list[Any]  # the rows of the task's result file
    metrics: dict[str, float]  # the final scores by name, with rates as fractions
    fault: str = ""  # what went wrong, if the ending is FAULT
    targets: Arrays = {}  # T rows of each of the world's named targets
    text: str = ""  # the instruction in words, if the world has them
    answer: dict[str, Any] = {}  # what the agent said besides its route
    transcript: list[Turn] = []  # a language model's prompts and answers, for each decision

    @property
    def decisions(self) -> int:
        """T, the number of actions taken."""
        return len(self.actions)

    @property
    def states(self) -> int:
        """The number of rows in `observations`."""
        return self.decisions + (self.ending == Ending.OUT_OF_STEPS)

    def stopped_after(self, decisions: int) -> "Trajectory":
        """Returns its first steps, as if it had ended there. The route and the metrics stay those of the whole."""
        return msgspec.structs.replace(
            self,
            ending=Ending.STOPPED,
            observations={name: rows[:decisions] for name, rows in self.observations.items()},
            targets={name: rows[:decisions] for name, rows in self.targets.items()},
            **{
                name: getattr(self, name)[:decisions] for name in ("actions", "teacher_actions", "rewards", "log_probs")
            },
        )

    def to_bytes(self) -> bytes:
        """Returns it as MessagePack, with each array as [dtype, shape, data]."""
        return _ENCODER.encode(self)

    @staticmethod
    def from_bytes(data: bytes | memoryview) -> "Trajectory":
        """Read what `to_bytes` wrote."""
        return _DECODER.decode(data)


def arrays_to_bytes(arrays: Arrays) -> bytes:
    return _ENCODER.encode(arrays)


def arrays_from_bytes(data: bytes) -> Arrays:
    return msgspec.msgpack.decode(data, type=dict[str, np.ndarray], dec_hook=_decode_array)


def _encode_array(array: np.ndarray) -> tuple[str, tuple[int, ...], memoryview]:
    return array.dtype.str, array.shape, array.ravel().view(np.uint8).data


def _decode_array(_: type, fields: tuple[str, list[int], bytes]) -> np.ndarray:
    dtype, shape, data = fields
    return np.frombuffer(data, dtype).reshape(shape)


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_encode_array)
_DECODER = msgspec.msgpack.Decoder(Trajectory, dec_hook=_decode_array)

"""A set-up to check, and what a check finds."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gela_cli.extras import missing_extra
from gela_core import InputError
from gela_core.cache import cache_root
from gela_core.reading import files_by_stem
from gela_envs import Task, find_task
from gela_sim_bridge.opening import open_simulator
from gela_sim_bridge.simulator import Simulator, SimulatorOptions


class Finding(NamedTuple):
    state: Literal["ok", "failed", "skipped"]
    text: str  # after a failure, it ends with the fix
    figures: dict[str, Any] | None = None


@dataclass(frozen=True)
class Setup:
    """What to check. With no flags, that is the built-in worlds and this machine."""

    task: str | None = None  # by default aerial if there is a --simulator or the data is AerialVLN's, and else r2r
    data: Path | None = None  # the folder that holds R2R/ and CVDN/, or AerialVLN's splits
    split: str = "val_unseen"  # whose episodes are flown or scored
    features: str | None = None  # indoors: an HDF5 or TSV file
    object_features: str | None = None  # in REVERIE: HAMT's or DUET's file
    simulator: str | None = None  # embedded, airsim://HOST:PORT or unreal://FOLDER
    scenes: tuple[int, ...] | None = None  # try only these
    gpus: tuple[int, ...] = ()  # Vulkan's adapter numbers, for Unreal
    depth_vis_scenes: tuple[int, ...] = SimulatorOptions.depth_vis_scenes  # whose depth is read from DepthVis
    policy: str | None = None  # the tcp://HOST:PORT of `gela serve`
    keys: Path | None = None  # its client.key, if it has keys
    device: str = "auto"  # cpu, cuda or cuda:N
    checkpoint: str | None = None  # for --ten-minutes: a run or a checkpoint to score on a sample
    preset: str | None = None  # for --ten-minutes: the one to project and try; by default, the data's usual one
    deadline_s: float = 10.0  # for the policy server's answers
    # For --ten-minutes in the air: DD-PPO's file, to try it too. A rehearsal keeps nothing, so random weights will do.
    depth_weights: str = "random"
    labels: Path | None = None  # for --ten-minutes in the air: the folder of the split's grounding labels

    @property
    def chosen_task(self) -> Task:
        in_the_air = self.simulator or (self.data and files_by_stem(self.data.expanduser()))
        return find_task(self.task or ("aerial" if in_the_air else "r2r"))

    @property
    def options(self) -> Any:
        """The task's options, from those of the flags that it has."""
        names = ("data", "split", "features", "object_features", "simulator", "scenes", "gpus", "depth_vis_scenes")
        return self.chosen_task.options(**{name: getattr(self, name) for name in names if self.chosen_task.has(name)})


def simulator_at(address: str, options: SimulatorOptions) -> Simulator:
    simulator = open_simulator(address, options, cache_root())
    if simulator is None:
        raise InputError("This check needs frames. Pass --simulator unreal://SCENES_FOLDER or airsim://HOST:PORT.")
    return simulator


def guarded(findings: Iterable[Finding]) -> Iterable[Finding]:
    """Yields a check's findings. An error that ends the check is its last finding, since our errors name their fix."""
    try:
        yield from findings
    except (InputError, OSError, FloatingPointError) as error:
        yield Finding("failed", str(error))
    except ModuleNotFoundError as error:
        yield Finding("skipped", f"This {missing_extra(error)}")

"""Whether time and memory grow faster than the job. Each size runs in a new process, on uncached files."""

import json
import multiprocessing
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
import psutil
from benchmarks.speed.harness import GELA, Settings, forget_peak, peak_megabytes, print_row
from benchmarks.speed.r2r import r2r_options

from gela_core.files import write_json
from gela_envs import Behaviour, rollout
from gela_envs.aerial.task import AERIAL
from gela_envs.indoor.tasks.r2r import R2R

Work = Callable[[Settings, int, Path], Iterator[None]]  # it yields once it is prepared, and then does the work


def episodes(settings: Settings, size: int, folder: Path) -> Iterator[None]:
    """Real paths, repeated under new ids: reading, tokenising, and the teacher's walk through a hundredth of them."""
    real = json.loads((settings.data / "R2R/annotations/R2R_train.json").read_text())
    copies = (real[number % len(real)] for number in range(size))
    records = [
        each | {"path_id": number, "instructions": each["instructions"][:1]} for number, each in enumerate(copies)
    ]
    write_json(folder / "R2R/annotations/R2R_train.json", records)
    (folder / "R2R/connectivity").symlink_to(settings.data.absolute() / "R2R/connectivity")
    del real, records
    yield
    world = R2R.options(data=folder, features="none", tokenizer=settings.tokenizer).open(64)
    sum(1 for _ in rollout(world, None, range(0, size, 100), Behaviour()))


def buildings(settings: Settings, size: int, folder: Path) -> Iterator[None]:
    """Copies of a real one, with an episode in each."""
    record = json.loads((settings.data / "R2R/annotations/R2R_train.json").read_text())[0]
    write_json(
        folder / "R2R/annotations/R2R_train.json", [record | {"scan": f"b{n}", "path_id": n} for n in range(size)]
    )
    (graphs := folder / "R2R/connectivity").mkdir()
    for number in range(size):
        real = settings.data.absolute() / "R2R/connectivity" / f"{record['scan']}_connectivity.json"
        (graphs / f"b{number}_connectivity.json").symlink_to(real)
    yield
    world = R2R.options(data=folder, features="none", tokenizer=settings.tokenizer).open(64)
    sum(1 for _ in rollout(world, None, range(size), Behaviour()))


def stored_flights(settings: Settings, size: int, folder: Path) -> Iterator[None]:
    """Of about 160 kB each: writing them, opening the store, and reading as many at random."""
    from gela_training.data.store import TrajectoryStore

    (flown,) = rollout(AERIAL.options(split="short_val_seen", simulator="none").open(), None, [0], Behaviour())
    seen = ({"features": np.full(40_000, number, np.float32)} for number in range(size))
    yield
    TrajectoryStore(folder / "store").add_round(msgspec.structs.replace(flown, observations=each) for each in seen)
    store = TrajectoryStore(folder / "store")
    sum(store[number].decisions for number in np.random.default_rng(0).integers(size, size=size).tolist())


def agents(settings: Settings, size: int, folder: Path) -> Iterator[None]:
    """Ten episodes for each, with a policy."""
    from benchmarks.speed.collection import untrained

    policy, pool = untrained("houses-demo")
    list(rollout(pool.world, policy, [0], Behaviour()))
    yield
    sum(1 for _ in rollout(pool.world.options.open(size), policy, range(10 * size), Behaviour(teacher_share=1)))


_JOBS: dict[Work, tuple[int, ...]] = {
    episodes: (10_000, 100_000, 1_000_000),
    buildings: (90, 900),
    stored_flights: (2_000, 20_000),
    agents: (64, 640),
}


def growth(settings: Settings) -> None:
    for job, sizes in _JOBS.items():
        costs = []
        for size in sizes:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                costs.append(pool.submit(_cost, job, settings, size).result())
        for size, smaller, (seconds, megabytes) in zip(sizes[1:], costs, costs[1:], strict=False):
            factors = np.divide((seconds, megabytes), smaller)
            print_row(
                f"Ten times the {job.__name__.replace('_', ' ')}, to {size:,}",
                f"time {factors[0]:.1f}×, memory {factors[1]:.1f}×",
                ("≤ 10×", factors.max() <= 10),
                f"{seconds:.1f} s; {megabytes:,.0f} MB",
            )


def sharing(settings: Settings) -> None:
    """Each of eight actors reads the panoramas along the teacher's routes through all of R2R train."""
    from gela_training.data.collector import Job
    from gela_training.distributed.actors import collectors

    world = r2r_options(settings).open()
    shuffled = np.random.default_rng(0).permutation(len(world.episode_ids))  # so that each visits every building
    job = Job(world.options, shuffled[:, None].tolist(), Behaviour(keep_observations=False))
    with collectors(8, 2, world.options) as pool:
        sum(1 for _ in pool.collect(job, None))
        maps = [each for actor in psutil.Process().children(recursive=True) for each in actor.memory_maps()]
    tables = [each for each in maps if each.path.endswith("values.f32")]
    held, touched = (sum(getattr(each, kind) for each in tables) / 1e6 for kind in ("pss", "rss"))
    copies = held * 1e6 / tables[0].size
    details = f"{len(tables)} actors have read {touched:,.0f} MB, and hold {held:,.0f}"
    print_row("Copies of the features that eight actors hold", f"{copies:.2f}", ("≤ 1", copies <= 1), details)


def long_run(settings: Settings) -> None:
    """Forty rounds of DAgger on Ray. Memory is all processes' proportional shares."""
    flags = "--imitation.steps 0 --dagger.steps 800 --dagger.steps-per-round 20 --dagger.episodes-per-round 100"
    flags += " --dagger.teacher-episodes 500 --validation.episodes 32 --envs 2"
    with tempfile.TemporaryDirectory() as folder:
        command = [*GELA, "train", "houses-demo", *flags.split(), "--out", f"{folder}/run"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
            driver = psutil.Process(run.pid)
            sizes = [
                sum(each.memory_full_info().pss for each in (driver, *driver.children(recursive=True))) / 1e6
                for line in run.stderr
                if " dagger " in line and "800/800" not in line
            ]
    first, last = np.median(sizes[5:15]), np.median(sizes[-10:])
    details = f"{first:,.0f} MB in rounds 6 to 15, and {last:,.0f} in rounds 30 to 39"
    print_row("Memory late in a long run", f"{last / first:.3f}×", ("≤ 1.05×", last <= 1.05 * first), details)


def _cost(job: Work, settings: Settings, size: int) -> tuple[float, float]:
    """Seconds, and the process's peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        work = job(settings, size, Path(folder))
        next(work)
        if job is not agents:
            os.environ["GELA_CACHE"] = f"{folder}/cache"
        forget_peak()
        began = time.perf_counter()
        next(work, None)
        return time.perf_counter() - began, peak_megabytes()

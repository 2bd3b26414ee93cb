"""Whether the tests would notice a slip: `make faults`. Each fault is made in a copy of the source, one at a time."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = ("core", "sim_bridge", "envs", "agent", "training", "tools", "cli")
# The file, its text, that text with the fault, and the tests that should catch it. None needs the reference data.
FAULTS = {
    "geometry: heading's axes swapped": (
        "envs/gela_envs/indoor/data/views.py",
        "np.arctan2(x, y)",
        "np.arctan2(y, x)",
        "envs/indoor/test_geometry.py",
    ),
    "geometry: views one row off": (
        "envs/gela_envs/indoor/data/views.py",
        "row = 1 + np.greater",
        "row = 0 + np.greater",
        "envs/indoor/test_geometry.py",
    ),
    "geometry: a sidestep's sign": (
        "sim_bridge/gela_sim_bridge/pose.py",
        "cos - right_m * sin",
        "cos + right_m * sin",
        "envs/aerial/test_rules.py",
    ),
    "metrics: a path's first move left out": (
        "envs/gela_envs/indoor/world/metrics.py",
        "range(1, len(path))",
        "range(2, len(path))",
        "envs/indoor/test_scoring.py",
    ),
    "maps: a far move's later edges earn nothing": (
        "envs/gela_envs/indoor/maps/world.py",
        "rewards[rows[going]] += earned",
        "rewards[rows[going]] += 0",
        "envs/indoor/test_maps.py",
    ),
    "metrics: goal progress's sign": (
        "envs/gela_envs/indoor/world/metrics.py",
        "= at_start - at_end",
        "= at_end - at_start",
        "envs/indoor/test_scoring.py",
    ),
    "metrics: height in place of north": (
        "envs/gela_envs/aerial/world/metrics.py",
        "position[:2], goal[:2]",
        "position[1:], goal[1:]",
        "envs/aerial/test_rules.py",
    ),
    "rl: a ratio taken with dropout": (
        "training/gela_training/engine/learner.py",
        "self._policy.as_acting()",
        "nullcontext()",
        "training/test_reinforcement.py",
    ),
    "losses: the advantage's sign": (
        "agent/gela_agent/losses.py",
        "* advantages.detach()",
        "* -advantages.detach()",
        "agent/test_losses.py",
    ),
    "losses: returns miss the first step": (
        "agent/gela_agent/losses.py",
        "range(len(rewards))",
        "range(1, len(rewards))",
        "agent/test_losses.py",
    ),
    "losses: ELSA's axes swapped": (
        "agent/gela_agent/grounding/entity_landmark.py",
        "-torch.inf).logsumexp(dim=2)",
        "-torch.inf).logsumexp(dim=1)",
        "agent/test_proxy_losses.py",
    ),
    "teachers: one viewpoint too far ahead": (
        "envs/gela_envs/indoor/world/teachers.py",
        "min(reached + 1, end",
        "min(reached + 2, end",
        "envs/indoor/test_scoring.py",
    ),
    "teachers: turns the wrong way": (
        "envs/gela_envs/aerial/teachers/teachers.py",
        "TURN_RIGHT if turn > 0",
        "TURN_RIGHT if turn < 0",
        "envs/aerial/test_teachers.py",
    ),
    "teachers: up is down": (
        "envs/gela_envs/aerial/teachers/teachers.py",
        "= target[2] - pose.z,",
        "= pose.z - target[2],",
        "envs/aerial/test_teachers.py",
    ),
}


def failures(copy, tests, compiled="compiled"):
    """Returns the first of those tests that fails on the copy, in a list. numba's code is kept in `compiled` there."""
    settings = {
        "PYTHONPATH": os.pathsep.join(str(copy / folder) for folder in FOLDERS),
        "GELA_REFERENCE": "",
        "GELA_TEST_CACHE": str(copy / "cache"),
        "NUMBA_CACHE_DIR": str(copy / compiled),
    }
    command = [sys.executable, "-m", "pytest", "-q", "-x", "--tb=no", *(f"tests/{each}" for each in tests)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | settings, capture_output=True, text=True, timeout=900)
    return [line.split()[1] for line in done.stdout.splitlines() if line.startswith(("FAILED", "ERROR"))]


def failures_with_fault(copy, source, sound, faulty, tests):
    text = (ROOT / source).read_text()
    assert text.count(sound) == 1, f"{source} no longer has {sound!r} once"
    (copy / source).write_text(text.replace(sound, faulty))
    # numba would not notice that a function's callee in another file has changed, so it then compiles everything anew.
    compiled = tempfile.mkdtemp(dir=copy) if "numba" in text else "compiled"
    caught = failures(copy, [tests], compiled)
    shutil.copy2(ROOT / source, copy / source)
    return caught


def main():
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch)
        for folder in FOLDERS:
            shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
        # This run also generates the worlds and compiles the code that the others use.
        if broken := failures(copy, sorted({fault[-1] for fault in FAULTS.values()})):
            return f"With no fault, {broken[0]} fails."
        missed = 0
        for name, fault in FAULTS.items():
            caught = failures_with_fault(copy, *fault)
            missed += not caught
            print(f"{name}: {caught[0] if caught else 'MISSED'}", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())

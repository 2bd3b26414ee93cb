"""Finds the verb, and turns a user's mistake into a short message and exit code 2."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from importlib.metadata import version
from io import TextIOWrapper

from gela_cli.extras import missing_extra
from gela_core.errors import InputError, require_choice
from gela_core.progress import heartbeat
from gela_core.signals import termination_as_interrupt

VERBS = {  # each with its module and its summary
    "demo": ("learning.demo", "Train in the built-in houses and cities, and evaluate in unseen ones"),
    "train": ("learning.train", "Train a policy from a preset or a config file, or many seeds and variants"),
    "eval": ("scoring.eval", "Run a policy or a baseline over a split"),
    "score": ("scoring.score", "Score a result file"),
    "compare": ("scoring.compare", "Tell a difference between two agents from chance"),
    "table": ("scoring.table", "Make a table of means and spreads over seeds"),
    "report": ("scoring.report", "Write one HTML page about runs or result files"),
    "pilot": ("flying.pilot", "Fly episodes yourself, in a browser"),
    "features": ("learning.features", "Make a view-feature file"),
    "data": ("data", "Make, label, check and describe datasets"),
    "import": ("learning.import_", "Convert a checkpoint of HAMT, GELA, DUET or ScaleVLN"),
    "export": ("learning.export", "Write a drone's policy as one file that flies without PyTorch"),
    "scene": ("flying.scene", "Make a scene of a real place from an OpenStreetMap file"),
    "sim": ("flying.sim", "Serve a built-in city or a map's scene over AirSim's protocol"),
    "serve": ("flying.serve", "Serve a policy over ZeroMQ"),
    "keys": ("flying.keys", "Make the keys that a policy server needs beyond loopback"),
    "fly": ("flying.fly", "Fly a policy live in a running simulator"),
    "doctor": ("doctor", "Check a set-up, stage by stage"),
}
_SERVERS = ("sim", "serve")  # which have no end to work towards


def main(arguments: Sequence[str] | None = None) -> int:
    verb, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, TextIOWrapper):  # tables and config files are UTF-8, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        if verb in ("-h", "--help"):
            print(_help())
        elif verb == "--version":
            print(version("gela-nav"))
        else:
            require_choice("command", verb, VERBS)
            find_modules_here()
            with termination_as_interrupt(), nullcontext() if verb in _SERVERS else heartbeat(f"gela {verb}"):
                return _run(verb, rest) or 0
    except InputError as error:
        return _fail(str(error), 2)
    except ModuleNotFoundError as error:
        return _fail(f"`gela {verb}` {missing_extra(error)}", 2)
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        return _fail(f"{error.filename}: {error.strerror}. Choose another path.", 2)
    except (OSError, FloatingPointError) as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 130)
    return 0


def find_modules_here() -> None:
    """For my.module:NAME in this folder. It comes last, so it hides no package."""
    if "" not in sys.path:
        sys.path.append("")


def _run(verb: str, arguments: list[str]) -> int | None:
    """Runs a verb. Its flags are the parameters of its `command`, unless its module has a `main` to work them out."""
    import tyro  # slow to import

    module_name, _ = VERBS[verb]
    module = import_module(f"gela_cli.{module_name}")
    if hasattr(module, "main"):
        return module.main(arguments)
    if "options" in module.command.__annotations__:  # a parameter for the options of --task
        from gela_cli.flags import run_with_options

        return run_with_options(module.command, arguments, f"gela {verb}")
    return tyro.cli(module.command, args=arguments, prog=f"gela {verb}")


def _help() -> str:
    verbs = "\n".join(f"  {verb:<10}{summary}" for verb, (_, summary) in VERBS.items())
    return f"usage: gela COMMAND [OPTIONS]\n\n{verbs}\n\n`gela COMMAND --help` lists a command's options."


def _fail(message: str, code: int) -> int:
    print(f"gela: {message}", file=sys.stderr)
    return code

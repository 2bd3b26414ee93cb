"""The site's reference pages: from each command's help, and from the docstrings of the public names."""

import inspect
import io
import os
import re
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from pkgutil import resolve_name
from unittest import mock

import gymnasium
from gymnasium.envs.registration import load_env_creator
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from gela_cli import data, main
from gela_envs import find_task

PUBLIC = Path(__file__).parents[2] / "tests/release/public.txt"
FORMS = {
    "train": ("r2r-cpu", "aerial-cpu"),
    "eval": ("", "chat:MODEL"),
    "features": ("images", "captions"),
    "data": tuple(data.VERBS),
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, parts in {"commands": _commands(), "environments": _environments(), "python": _python()}.items():
        files.append(File.generated(config, f"reference/{name}.md", content="\n\n".join(parts)))
    return files


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield "This is what `--help` prints. With `--task`, a command also lists that task's own options."
    yield f"```text\n{_printed()}```"
    for verb in main.VERBS:
        yield f"## gela {verb}"
        for form in FORMS.get(verb, ("",)):
            yield f"### gela {verb} {form}" * bool(form)
            yield from _help(verb, *form.split())


def _printed(*words: str) -> str:
    """At this width it has one column. A stream with no encoding gets no boxes."""
    with mock.patch.dict(os.environ, COLUMNS="120"), redirect_stdout(printed := io.StringIO()), suppress(SystemExit):
        main.main([*words, "--help"])
    return re.sub(r"(?m)\x1b\[[\d;]*m| +$", "", printed.getvalue())


def _help(*words: str) -> Iterator[str]:
    """The usage and the summary, then a list of definitions for each group of flags."""
    top, *groups = re.split(r"(?m)^ (\S.*)\n -+\n", _printed(*words))
    usage, _, summary = top.partition("\n")
    yield f"`{usage.removeprefix('usage: ')}`\n\n{_as_text(summary)}"
    if not groups:
        raise ValueError(f"The help of `gela {' '.join(words)}` has no options that can be read.")
    for title, entries in zip(groups[::2], groups[1::2], strict=True):
        yield f"**{title.capitalize()}**"
        for term, meaning in re.findall(r"(?m)^  (\S+(?: \S+)*)(.*(?:\n   .*)*)", entries):
            yield f"`{term}`\n: {_as_text(meaning)}" if meaning and "--help" not in term else ""


def _as_text(words: str) -> str:
    return re.sub(
        r"`[^`]*`|([*<\[{])", lambda found: f"&#{ord(found[1])};" if found[1] else found[0], " ".join(words.split())
    )


def _environments() -> Iterator[str]:
    yield "# Gymnasium environments"
    yield 'Make one with `gym.make("gela_envs:R2R-v0", split="val_unseen")`. This is what `help(env.unwrapped)` prints.'
    options = {}
    for name, spec in gymnasium.registry.items():
        if str(spec.entry_point).startswith("gela_envs"):
            kind = load_env_creator(str(spec.entry_point))
            own = find_task(kind.TASK).Options
            options[own] = own.names()
            yield f"## {name}\n\n```text\n{inspect.getdoc(kind)}\n```"
            yield f"Its arguments are the fields of [`{own.__name__}`][{own.__module__}.{own.__name__}]."
    yield "## Arguments"
    yield "Each task has its own `max_tokens` and `max_steps`: see [Environments](../environments.md)."
    yield from (_entry(f"{kind.__module__}.{kind.__name__}", names) for kind, names in options.items())


def _python() -> Iterator[str]:
    yield "# Python"
    yield "These are the names that the manual teaches. They [keep working](../extending.md#what-stays)."
    packages: dict[str, dict[str, dict[str, None]]] = {}
    for found in re.finditer(r"(?m)^(gela_sim_bridge\.policy|gela_\w+)\.(\w+)(?:\.(\w+))?", PUBLIC.read_text()):
        members = packages.setdefault(found[1], {}).setdefault(found[2], {})
        members |= dict.fromkeys(filter(None, [found[3]]))
    for package, names in packages.items():
        yield f"## {package}"
        yield from (_entry(f"{package}.{name}", list(members)) for name, members in names.items())


def _entry(name: str, members: list[str]) -> str:
    if not (resolve_name(name).__doc__ or "").strip():
        raise ValueError(f"{name} is public, so it needs a docstring.")
    return f"::: {name}\n    options: {{members: {members}}}"

"""Whatever a config file holds, it is read or refused in a moment."""

import time
from contextlib import suppress
from dataclasses import fields

import pytest
import tomli_w
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gela_core import InputError
from gela_training import DaggerConfig, TrainConfig
from gela_training.config.files import config_text, read_config_file
from gela_training.experiments.sweep import deciding_settings

PATIENCE_S = 10  # of processor time; the slowest file here takes about one second
YAML, TOML = "preset: r2r-cpu\n", 'preset = "r2r-cpu"\n'


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs")

    def read_in_time(syntax, text):
        path = folder / f"config.{syntax}"
        path.write_text(text, encoding="utf-8", errors="replace")
        began = time.process_time()
        try:
            return read_config_file(path)[1]
        finally:
            assert time.process_time() - began < PATIENCE_S

    return read_in_time


def alias_bomb(levels, width, form="[{}]"):
    """Each level names the one before it `width` times."""
    lines = ["a0: &a0 {x: 1}"]
    for level in range(1, levels + 1):
        lines.append(f"a{level}: &a{level} " + form.format(", ".join([f"*a{level - 1}"] * width)))
    return "\n".join(lines) + "\n"


def variants(count):
    return "[variants]\n" + "".join(f"v{number} = {{}}\n" for number in range(count))


TOO_MUCH = {
    "aliases": ("yaml", alias_bomb(12, 9) + "preset: *a12", "line 5: it holds over 20,000 values"),
    "merge keys": ("yaml", YAML + alias_bomb(40, 2, "{{<<: [{}]}}"), "over 20,000 values"),
    "a list in itself": ("yaml", YAML + "stages: &a [*a]", "line 2: an alias stands for something that it is inside"),
    "a table merged into itself": ("yaml", YAML + "model: &a {<<: *a}", "inside"),
    "depth through aliases": ("yaml", YAML + alias_bomb(100, 1), "levels deep"),
    "a long text, often": ("yaml", f"a: &a {'x' * 90_000}\npreset: [{'*a, ' * 900}]", "4,096 characters"),
    "brackets": ("yaml", YAML + "data: " + "[" * 150_000, "levels deep"),
    "dashes": ("yaml", "- " * 90_000, "levels deep"),
    "base sixty": ("yaml", f"%YAML 1.1\n---\n{YAML}seed: 1{':59' * 60_000}", "4,096 characters"),
    "many items": ("yaml", YAML + f"seeds: [{'1,' * 90_000}]", "over 20,000 values"),
    "a later YAML": ("yaml", f"%YAML 1.9\n---\n{YAML}", "not valid YAML"),
    "a wrong tag": ("yaml", YAML + "compile: !!bool perhaps", "not valid YAML"),
    "TOML's brackets": ("toml", TOML + "data = " + "[" * 150_000, "levels deep"),
    "a dotted name": ("toml", TOML + "a." * 90_000 + "a = 1", "levels deep"),
    "a quoted dotted name": ("toml", TOML + "[" + '\'a\' . "\\"".' * 15_000 + "a]", "levels deep"),
    "many names": ("toml", TOML + "".join(f"a{number} = 1\n" for number in range(15_000)), "15,001 entries"),
    "a long file": ("toml", TOML + "#" * 900_000, "200,000 characters"),
    "hexadecimal": ("toml", "version = 0x" + "f" * 100_000, "`version` is over the limit"),
    "a large seed": ("toml", TOML + f"seeds = [{2**64}]", "`seeds` is over the limit"),
    "a large seed as text": ("toml", TOML + f'seed = "{2**63}"', "`seed` is over the limit"),
    "layers": ("toml", TOML + "model.text_layers = 1_000_000", "`model.text_layers` is 1000000, over the limit"),
    "a batch": ("yaml", YAML + "rl.batch_size: 1e9", "`rl.batch_size` is 1000000000, over the limit"),
    "not a number": ("toml", TOML + "save_every_s = nan", "`save_every_s` is not a number"),
    "seeds": ("toml", TOML + f"seeds = {list(range(20_000))}", "`seeds` has 20,000 entries"),
    "variants": ("toml", TOML + variants(900), "900 variants are over"),
    "a grid": ("toml", TOML + f"seeds = {list(range(200))}\n" + variants(200), "over 1,000 runs"),
    "stages": ("toml", TOML + f"stages = {['dagger'] * 900}\n" + variants(200), "`stages` lists 900"),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_what_is_past_a_limit_is_refused_in_a_few_words(read, name):
    syntax, text, message = TOO_MUCH[name]
    with pytest.raises(InputError, match=f"config.{syntax}.*{message}") as refusal:
        read(syntax, text)
    assert len(str(refusal.value)) < 600


@pytest.mark.parametrize("flag", ["--model.hidden", "--max-steps", "--envs", "--agents"])
def test_a_flag_has_the_same_ceiling(gela, tmp_path, flag):
    code, _, errors = gela("train", "houses-demo", flag, 10**9, "--out", tmp_path / "run")
    assert (code, "1000000000" in errors, (tmp_path / "run").exists()) == (2, True, False)


def test_aliases_and_merge_keys_still_share_settings(read):
    text = YAML + "variants:\n  a: &a {dagger: &d {steps: 5}, seeds: [1, 2]}\n  b: {<<: *a, rl: {<<: *d, steps: 7}}"
    first, second = read("yaml", text)
    assert (first.config.dagger.steps, second.config.dagger.steps, second.config.rl.steps) == (5, 5, 7)
    assert second.seeds == (1, 2)


NAMES = st.sampled_from(
    [
        *(each.name for each in fields(TrainConfig)),
        *(f"dagger.{each.name}" for each in fields(DaggerConfig)),
        *("data", "split", "max_steps", "dagger", "rl", "flight", "lanes", "model.no_backtrack"),
        *("preset", "version", "variants", "seeds", "evaluate", "steps", "hidden", "heads", "", "."),
    ]
)
WORDS = st.sampled_from(["None", "r2r", "aerial", "dagger", "1e999", "nan", "-1", "", "a b", "\0"])
SCALARS = st.one_of(st.booleans(), st.integers(), st.integers(0, 9), st.floats(), st.dates(), WORDS)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3), max_leaves=5
)
PIECES = st.sampled_from(
    [
        *"[]{},:-?=.'\"#|>\\ \n\t1a",
        *("&a ", "*a ", "<<: ", ": ", "- ", "\n  ", "---\n", "0x", "1e", "seeds", "variants", "model", "2020-13-01"),
        *(f"!!{tag} " for tag in ("int", "float", "bool", "binary", "set", "omap", "pairs", "timestamp", "merge")),
    ]
)
SYNTAXES = st.sampled_from(["toml", "yaml"])


@given(SYNTAXES, st.dictionaries(NAMES, VALUES, max_size=2))
def test_any_settings_are_refused_or_come_back_as_they_were_read(read, syntax, settings):
    dump = tomli_w.dumps if syntax == "toml" else yaml.safe_dump
    try:
        found = read(syntax, dump({"preset": "r2r-cpu"} | settings))
    except InputError:
        return
    again = read(syntax, config_text("r2r-cpu", found, syntax))
    assert [deciding_settings(each.config) for each in again] == [deciding_settings(each.config) for each in found]


@given(SYNTAXES, st.lists(st.tuples(st.lists(PIECES, max_size=4), st.sampled_from([1, 1, 1, 30, 5000])), max_size=6))
def test_any_text_is_read_or_refused_in_time(read, syntax, runs):
    beginning = TOML + "data = " if syntax == "toml" else YAML + "data: "
    with suppress(InputError):
        assert read(syntax, beginning + "".join("".join(pieces) * times for pieces, times in runs))


@given(st.integers(1, 60), st.integers(1, 30), st.sampled_from(["[{}]", "{{<<: [{}]}}", "{{? [{}]: 1}}"]))
def test_any_tower_of_aliases_is_refused_in_time(read, levels, width, form):
    with pytest.raises(InputError):
        read("yaml", alias_bomb(levels, width, form) + f"preset: *a{levels}")

import tomllib
from dataclasses import fields, replace
from pathlib import Path

import pytest

from gela_envs import InputError
from gela_training import preset
from gela_training.config.files import Variant, config_text, read_config_file
from gela_training.config.presets import PRESETS
from gela_training.experiments.sweep import deciding_settings

TOML = """
preset = "r2r-cpu"  # café
tokenizer = "None"
replay-threads = 1
reward = "hamt"
[dagger]
learning_rate = 1e-4
[model]
hidden = 32
"""
YAML = """
preset: r2r-cpu  # café
tokenizer: null
replay_threads: 1
options: {reward: hamt}
dagger.learning-rate: 1e-4
model:
  hidden: "32"
"""


def read(tmp_path, text, name="c.toml"):
    (path := tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_config_file(path)[1]


@pytest.mark.parametrize(("name", "text"), [("c.toml", TOML), ("c.yml", YAML)])
def test_a_file_is_a_preset_and_overrides_however_it_is_saved(tmp_path, name, text):
    base = preset("r2r-cpu")
    changes = {"dagger": replace(base.dagger, learning_rate=1e-4), "model": replace(base.model, hidden=32)}
    expected = [Variant("", replace(base, tokenizer=None, replay_threads=1, reward="hamt", **changes))]
    assert read(tmp_path, text, name) == expected
    assert read(tmp_path, text.replace("\n", "\r\n").encode("utf-8-sig"), name) == expected


@pytest.mark.parametrize("syntax", ["toml", "yaml"])
def test_every_preset_can_be_written_as_changes_to_another(tmp_path, syntax):
    variants = [Variant(name, preset(name), (1, 2), {"split": "val_seen"}) for name in PRESETS]
    for written, found in zip(
        variants, read(tmp_path, config_text("r2r-paper", variants, syntax), f"c.{syntax}"), strict=True
    ):
        assert replace(found, config=written.config) == written
        assert deciding_settings(found.config) == deciding_settings(written.config)


@pytest.mark.parametrize("name", ["r2r-map-quick", "aerial-tf"])
def test_the_printed_recipe_is_whole_and_does_not_lean_on_its_preset(gela, tmp_path, name):
    text = gela("train", name, "--print-config")[1]
    printed, config = tomllib.loads(text), preset(name)
    assert printed["stages"] == list(config.active_stages)
    for group, settings in {**config.active_stages, "model": config.model}.items():
        assert list(printed[group]) == [each.name for each in fields(settings)]
    assert (printed["max_steps"], "rl" in printed) == (config.world_options.max_steps, False)
    (found,) = read(tmp_path, text.replace(name, "houses-grounded"))
    assert deciding_settings(found.config) == deciding_settings(config)
    assert found.config.store_settings.store_limit_gb == config.dagger.store_limit_gb


def test_printed_flags_come_back_with_a_users_stage_and_a_tasks_options(gela, tmp_path):
    flags = ["--task", "rxr", "--languages", "hi", "te", "--agents", "None", "--seeds", "4", "5"]
    flags += ["--stages", "dagger", "examples.own_stage:HardEpisodesConfig", "--hard-episodes.steps", "7"]
    code, text, _ = gela("train", "r2r-cpu", *flags, "--print-config")
    (variant,) = read(tmp_path, text)
    config = variant.config
    assert (code, variant.seeds, config.languages, config.agents) == (0, (4, 5), ("hi", "te"), None)
    assert (config.task, config.stages[1].steps) == ("rxr", 7)
    assert tomllib.loads(gela("train", tmp_path / "c.toml", "--print-config")[1]) == tomllib.loads(text)


def test_a_flag_overrides_every_variant_and_a_variant_the_file(gela, tmp_path):
    read(tmp_path, TOML + "[variants]\na = {}\nb = { model.heads = 4, dagger.steps = 5 }")
    printed = tomllib.loads(gela("train", tmp_path / "c.toml", "--dagger.steps", "1600", "--print-config")[1])
    assert (printed["dagger"]["steps"], printed["dagger"]["learning_rate"], printed["model"]["hidden"]) == (
        1600,
        1e-4,
        32,
    )
    assert printed["variants"] == {"a": {"model": {"heads": 2}}, "b": {"model": {"heads": 4}}}


def test_shared_steps_are_for_the_variants_that_list_their_stage(gela, tmp_path):
    text = 'dagger.steps = 7\npreset = "r2r-cpu"\n[variants]\na = {}\nb = { stages = ["imitation"] }'
    assert [list(each.config.active_stages) for each in read(tmp_path, text)] == [
        ["imitation", "dagger"],
        ["imitation"],
    ]
    a, b = read(tmp_path, gela("train", tmp_path / "c.toml", "--dagger.steps", "9", "--print-config")[1])
    assert (a.config.dagger.steps, list(b.config.active_stages)) == (9, ["imitation"])


def test_a_file_that_a_release_wrote_or_read_means_the_same(tmp_path):
    text = """
    preset = "r2r-cpu"
    lanes = 3
    stages = ["dagger", "dagger"]
    dagger.steps = 7
    options.reward = "hamt"
    model = { no_backtrack = false, clause_ends = ["."] }
    """
    config = read(tmp_path, text)[0].config
    assert (config.replay_threads, config.reward, [each.steps for each in config.stages]) == (3, "hamt", [7, 7])
    assert (config.model.backtrack, config.model.pointer) == (True, False)
    assert read(tmp_path, f"version = 1\nrl.steps = 5{text}")[0].config == config
    (flying,) = read(tmp_path, 'preset = "aerial-cpu"\n[flight]\ngpus = [1]')
    assert flying.config.gpus == (1,)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.toml", "envs = 0", "`preset` is missing"),
        ("c.toml", TOML + "hiden = 3", "Did you mean 'model.hidden'"),
        ("c.toml", TOML + "[variants.x]\ndagger.steps = 'many'", "variant 'x': `dagger.steps`: Expected `int`"),
        ("c.toml", TOML + "[evaluate]\nsplits = 'a'", "Did you mean 'evaluate.split'"),
        ("c.toml", "seeds = [0]" + TOML + "[variants.x]\nseed = 7", "`seed` would do nothing"),
        ("c.toml", TOML + "[variants.lr0.001]", 'needs quotes: "lr0.001"'),
        ("c.toml", "version = 3" + TOML, "Upgrade"),
        ("c.toml", "version = 2\nlanes = 1" + TOML, "Unknown setting 'lanes'"),
        ("c.toml", "stages = ['dagger']\nrl.steps = 5" + TOML, "`rl` is given 5 steps"),
        (
            "c.toml",
            TOML + "[variants]\na.stages = ['rl', 'dagger']\nb = { stages = ['dagger'], rl.steps = 5 }",
            "'b': `rl`",
        ),
        ("c.toml", "simulator = 'none'" + TOML, "no setting `simulator`"),
        ("c.toml", TOML + "hidden = 3\n", "not valid TOML.*line 10"),
        ("c.toml", TOML.encode("utf-16"), "Save it as UTF-8"),
        ("c.yaml", YAML + "variants:\n  a: {}\n  a: {}", 'duplicate key "a"'),
        ("c.yaml", YAML + "data: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("c.yaml", "- r2r-cpu", "must be a table"),
        pytest.param("c.yaml", "#" * 2_000_000, "over the limit", id="large"),
    ],
)
def test_a_mistake_is_named(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, name)


def test_the_arms_that_are_compared_on_r2r_navigate_alike_and_keep_the_same_buildings_out():
    folder = Path(__file__).parents[2] / "benchmarks/gains"
    (_, (start,)), (_, arms) = (read_config_file(folder / name) for name in ("r2r_start.toml", "r2r.toml"))
    navigating = [list(each.config.active_stages.values())[-1] for each in arms]
    assert len({(each.steps, each.batch_size, each.rate_at(0), each.rate_at(500)) for each in navigating}) == 1
    assert {each.config.validation for each in arms} == {start.config.validation}


def test_dagger_in_the_air_is_compared_with_as_much_imitation():
    _, arms = read_config_file(Path(__file__).parents[2] / "benchmarks/gains/pilot.toml")
    stages = {name: stage for each in arms for name, stage in each.config.active_stages.items()}
    assert list(stages) == ["imitation", "dagger", "rl"]
    imitation, dagger, _ = ((each.batch_size, list(map(each.rate_at, range(each.steps)))) for each in stages.values())
    assert imitation == dagger


def test_the_benchmarks_sweeps_are_read_and_say_where_they_are_scored():
    sweeps = [read_config_file(path)[1] for path in Path(__file__).parents[2].glob("benchmarks/sweeps/*.toml")]
    assert sorted(map(len, sweeps)) == [2, 2, 2, 5, 6]
    seen = [each for sweep in sweeps for each in sweep if "unseen" not in each.scoring["split"]]
    assert [each.config.split for each in seen] == [each.scoring["split"] for each in seen]  # those that test fitting

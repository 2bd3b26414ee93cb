"""The docs' commands and snippets are run, in a folder where small stand-ins have the names that they use."""

import json
import math
import re
import runpy
import shlex
import shutil
from contextlib import ExitStack
from dataclasses import replace
from functools import wraps
from pathlib import Path

import numpy as np
import pytest
import torch
import tyro
from tests.hub import require_model
from tests.processes import server
from tests.released import TINY, fine_tuning_file, pretraining_file
from tests.tiny import SMALL, drone_and_policy

from gela_agent import save_policy
from gela_agent.aerial.gela import AerialGela
from gela_agent.released.hamt import policy_from_hamt
from gela_core.files import write_json
from gela_envs.hub import BERT, PHRASE_MODEL
from gela_envs.indoor.houses import built_in_root
from gela_envs.indoor.houses.layout import FEATURE_FILE
from gela_envs.indoor.houses.reverie import reverie_root
from gela_envs.indoor.houses.scenery import described_root
from gela_sim_bridge.city.plan import build_city
from gela_training import preset, train
from gela_training.config.files import read_config_file

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BRIEF = {"train": "--envs 0 --stop-after 1", "eval": "--max-steps 2", "report": "--episodes 2"}
BRIEF["fly"] = "--max-steps 2 --simulator airsim://127.0.0.1:41451"
AERIAL_BRIEF = "--envs 0 --stop-after 0 --split short_val_unseen --validation.split short_val_unseen"
SERVERS = {"sim": "--port 0 --clock-speed 100", "serve": "--bind tcp://127.0.0.1:0"}
# Commands that this file only parses, since they take minutes or a person, and the test that runs their like.
RUN_ELSEWHERE = {
    "datasets.md": "pages/test_pipelines.py, word for word",
    "gela train houses-demo --seeds": "experiments/test_sweeps.py",
    "gela train houses-grounded --seeds": "experiments/test_sweeps.py",
    "gela train benchmarks/sweeps": "experiments/test_sweeps.py",
    "gela train benchmarks/gains": "experiments/test_sweeps.py",
    "gela train r2r-map-cpu-grounded --data DATA --features views.hdf5 --validation": "this one, with 5 held out",
    "gela compare": "experiments/test_sweeps.py",
    "gela table": "experiments/test_sweeps.py",
    "gela pilot": "pages/test_pilot.py",
    "gela score runs/me": "pages/test_pilot.py",
    "gela train aerial-cpu --data runs/me": "pages/test_pilot.py",
    "gela doctor --ten-minutes": "cli/test_doctor.py",
    "gela data houses": "pages/test_pipelines.py",
    "gela features images": "cli/test_image_features.py",
    "gela train r2r-paper-grounded": "cli/test_import.py",
    "gela train r2r-duet": "cli/test_import_duet.py",
    "gela data speak": "training/test_speaking.py",
    "gela train aerial-gela": "cli/test_doctor.py",
    "gela data ground --task aerial": "envs/aerial/test_labels.py",
    "gela train aerial-lag": "training/test_flying.py",
    "gela serve RUN --bind": "agent/test_serving.py, on loopback",
    "gela fly tcp://HOST": "agent/test_serving.py, on loopback",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def commands(page):
    lines = "\n".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith("gela ")]


@pytest.mark.parametrize("page", PAGES)
def test_every_command_parses_and_every_link_leads_somewhere(gela, page, monkeypatch, tmp_path):
    class Parsed(Exception):
        pass

    def stub(command):
        @wraps(command, updated=())
        def parsed(*_, **__):
            raise Parsed

        return parsed

    def parse(command, **settings):
        stub(lambda: None)(real(command if isinstance(command, type) else stub(command), **settings))

    def parse_one_of(verbs, args, prog):
        parse(verbs[args[0]], args=args[1:], prog=prog)

    real = tyro.cli
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(tyro, "cli", parse)
    monkeypatch.setattr("gela_cli.eval.remembered", lambda run: ("r2r", {}))
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(tyro.extras, "subcommand_cli_from_dict", parse_one_of)
    for words in commands(page):
        with pytest.raises(Parsed):
            gela(*(word for word in words[1:] if word != "--resume"))
    for text in blocks(page, "toml"):
        (tmp_path / "config.toml").write_text(text)
        assert read_config_file(tmp_path / "config.toml")[1]
    for target, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT if page == "README.md" else ROOT / "docs") / (target or page)
        assert path.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8")) if heading else ()
        assert not heading or heading in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.fixture
def workplace(tmp_path, monkeypatch, gela):
    for model in (BERT, PHRASE_MODEL):
        require_model(model, "config.json")
    monkeypatch.chdir(tmp_path)
    data = Path(shutil.copytree(built_in_root(), "DATA"))
    shutil.copytree(reverie_root() / "REVERIE", data / "REVERIE")
    for path in data.glob("*/annotations/[!B]*.json"):  # all but the boxes
        records = json.loads(path.read_text())
        path.write_text(json.dumps(records[:800:20] if "train" in path.name else records[:2]))
    (data / "R2R/captions").mkdir()
    for house in (*range(8), 100):
        captions = Path(shutil.copy(described_root() / f"R2R/captions/house-{house}.json", data / "R2R/captions"))
        views = {str(view): {"global_cap": "a room", "dense_cap": []} for view in range(36)}
        write_json(data / "R2R/views" / captions.name, dict.fromkeys(json.loads(captions.read_text()), views))
    for name in ("F", "CLIP-ViT-B-16-views.hdf5", "pth_vit_base_patch16_224_imagenet_r2r.e2e.ft.22k.hdf5"):
        Path(name).symlink_to(data / FEATURE_FILE)
    sizes = TINY | {"image": 64, "words": 30522}
    torch.save(fine_tuning_file(sizes), "best_val_unseen")
    save_policy(policy_from_hamt(pretraining_file(sizes), None, False), "runs/gela/pretrained.safetensors")
    save_policy(
        drone_and_policy(AerialGela, replace(SMALL, text_positions=300))[1], "runs/demo/cities/best.safetensors"
    )
    gela("train", "r2r-cpu", "--data", data, "--features", "F", "--out", "runs/b", *BRIEF["train"].split())
    gela("eval", "random", "--task", "r2r", "--data", data, "--split", "val_unseen", "--out", "theirs.json")
    Path("my_policies.py").write_text(blocks("extending.md", "python")[0])
    for example in ROOT.glob("examples/own_*.py"):
        shutil.copy(example, tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.slow
@pytest.mark.usefixtures("workplace")
def test_the_commands_and_snippets_run(gela, capsys):
    addresses, done = {}, set()

    def moved(text):
        """Servers take free ports here."""
        return re.sub(r"(tcp|airsim)://127.0.0.1:\d+", lambda found: addresses[found[1]], text)

    def run(verb, *words):
        if verb in SERVERS:
            address = servers.enter_context(server(verb, *words, *SERVERS[verb].split()))[1]
            addresses[address.partition(":")[0]] = address
            return
        if verb == "train" and "--resume" not in words:
            shutil.rmtree(words[words.index("--out") + 1], ignore_errors=True)
        brief = (
            AERIAL_BRIEF
            if words[0].startswith("aerial-cpu")
            else ""
            if words[0] == "runs/grid"
            else BRIEF.get(verb, "")
        )
        code, _, errors = gela(verb, *map(moved, [*words, *brief.split()]))
        assert code == 0, (verb, words, errors)

    for page in dict.fromkeys(["README.md", "training.md", *PAGES]):
        with ExitStack() as servers:
            for words in commands(page):
                if page not in RUN_ELSEWHERE and not (line := shlex.join(words)).startswith((*RUN_ELSEWHERE, *done)):
                    run(*words[1:])
                    done.add(line)
            for snippet in blocks(page, "python"):
                exec(moved(snippet), {"__name__": "snippet"})
        assert page != "README.md" or "'sr': 1.0" in capsys.readouterr().out
    assert len(done) > 20


@pytest.mark.slow
def test_the_demos_drone_flies_the_live_example_to_its_landmark(gela, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(replace(preset("cities-demo"), envs=0, lanes=1), "runs/demo/cities")
    sim, serve, fly = (words[1:] for words in commands("live.md")[:3])
    with (
        server(*sim, *SERVERS["sim"].split()) as (_, simulator),
        server(*serve, *SERVERS["serve"].split()) as (_, policy),
    ):
        code, printed, steps = gela("fly", policy, *fly[2:], "--simulator", simulator, "--out", "flight")
    assert (code, printed.startswith("Stopped"), "does not know" in steps) == (0, True, False), steps
    poses = [json.loads(line)["pose"] for line in Path("flight/steps.jsonl").read_text().splitlines()]
    spire, chimney = (
        min(
            (mark.centre for mark in build_city(201).landmarks if f"{mark.colour} {mark.kind}" == name),
            key=np.linalg.norm,
        )
        for name in re.findall(r"the (\w+ \w+)", fly[-1])
    )
    assert min(math.dist(pose[:2], spire) for pose in poses) < 35 > math.dist(poses[-1][:2], chimney)
    assert -poses[-1][2] < 6
    assert re.search(r"\[(yellow|spire,)\].*\[(pink|chimney\.)\]", steps, re.DOTALL)


@pytest.mark.slow
def test_stable_baselines_learns_in_the_example():
    before, after = runpy.run_path(ROOT / "examples/maskable_ppo.py")["main"]()
    assert after > before + 1

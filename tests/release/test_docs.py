"""The docs' commands and snippets are run, in a folder where small stand-ins have the names that they use."""

import importlib
import json
import math
import re
import runpy
import shlex
import shutil
from contextlib import ExitStack
from dataclasses import replace
from functools import wraps
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch
import tyro
from ruamel.yaml import YAML
from tests.chat_server import chat_server
from tests.hub import require_model
from tests.processes import server
from tests.released import TINY, fine_tuning_file, pretraining_file
from tests.tiny import SMALL, drone_and_policy

from gela_agent import save_policy
from gela_agent.importers.hamt import policy_from_hamt
from gela_agent.policies.drone.policy import AerialGela
from gela_core.files import write_json
from gela_envs.indoor.houses import built_in_root
from gela_envs.indoor.houses.layout import FEATURE_FILE
from gela_envs.indoor.houses.reverie import reverie_root
from gela_envs.indoor.houses.scenery import described_root
from gela_envs.language.hub import BERT, PHRASE_MODEL
from gela_sim_bridge.city.plan import build_city
from gela_training import preset, train
from gela_training.config.files import read_config_file

ROOT = Path(__file__).parents[2]
PATHS = {path.name: path for path in ROOT.glob("*.md")}
PATHS |= {path.relative_to(ROOT / "docs").as_posix(): path for path in sorted(ROOT.glob("docs/**/*.md"))}
PAGES = {name: path.read_text("utf-8") for name, path in PATHS.items()}
FENCE = re.compile(r'```(\w+)(?: title="(.*?)")?\n(.*?)```', re.DOTALL)  # one with a title is a file to save
BRIEF = {  # flags that shorten a command, by the first pattern that fits it
    "train .*--seeds": "--envs 0 --jobs 1 --imitation.steps 1 --dagger.steps 0 --episodes 16 --validation.episodes 2",
    "train aerial-cpu": "--envs 0 --stop-after 0 --split short_val_unseen --validation.split short_val_unseen",
    "train": "--envs 0 --stop-after 1",
    "eval random .*@100": "--max-steps 2",  # as the language model that it is compared with
    "eval (runs/corridor|random)": "",
    "eval": "--max-steps 2",
    "compare runs/": "--split val_unseen@8",
    "report runs/blind": "--episodes 2 --split val_unseen@8",
    "report": "--episodes 2",
    "fly": "--max-steps 2 --simulator airsim://127.0.0.1:41451",
}
SERVERS = {"sim": "--port 0 --clock-speed 100", "serve": "--bind tcp://127.0.0.1:0"}
SWEEPS = ("sweep", "gains", "rl-gains", "air-gains", "pilot-gains")
# Commands that this file only parses, since they take minutes or a person, and the test that runs their like.
RUN_ELSEWHERE = {
    "datasets.md": "pages/test_pipelines.py, word for word",
    "gela train houses-grounded --seeds": "experiments/test_sweeps.py",
    "gela train benchmarks/sweeps": "experiments/test_sweeps.py",
    "gela train benchmarks/gains": "experiments/test_sweeps.py",
    "gela train r2r-map-cpu-grounded --data DATA --features views.hdf5 --validation": "this one, with 5 held out",
    "gela compare runs/plain runs/grounded": "experiments/test_sweeps.py",
    **{f"gela compare runs/{sweep}/": "experiments/test_sweeps.py" for sweep in SWEEPS},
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
    return [text for kind, _, text in FENCE.findall(PAGES[page]) if kind == language]


def commands_in(script):
    lines = script.replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith("gela ")]


def commands(page):
    return commands_in("".join(blocks(page, "sh")))


@pytest.mark.matrix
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
    for _, title, text in FENCE.findall(PAGES[page]):
        if title:
            (tmp_path / title).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(tyro, "cli", parse)
    monkeypatch.setattr("gela_training.evaluation.own_world.remembered", lambda run: ("r2r", {}))
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(tyro.extras, "subcommand_cli_from_dict", parse_one_of)
    for words in (each for each in commands(page) if each[1] != "--version"):
        with pytest.raises(Parsed):
            gela(*(word for word in words[1:] if word != "--resume"))
    for text in blocks(page, "toml"):
        (tmp_path / "config.toml").write_text(text)
        assert read_config_file(tmp_path / "config.toml")[1]
    for target, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = PATHS[page].parent / target if target else PATHS[page]
        assert path.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8")) if heading else ()
        assert not heading or heading in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_citation_has_this_version():
    assert YAML().load(ROOT / "CITATION.cff")["version"] == version("gela-nav")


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
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.mark.slow
@pytest.mark.usefixtures("workplace")
def test_the_commands_and_snippets_run(gela, capsys):
    addresses, done, printed = {}, set(), {}

    def moved(text):
        """Servers take free ports here."""
        return re.sub(r"(tcp|airsim|http)://127.0.0.1:\d+", lambda found: addresses[found[1]], text)

    def run(verb, *words):
        if verb in SERVERS:
            address = servers.enter_context(server(verb, *words, *SERVERS[verb].split()))[1]
            addresses[address.partition(":")[0]] = address
            return ""
        if verb == "train" and "--resume" not in words:
            shutil.rmtree(words[words.index("--out") + 1], ignore_errors=True)
        line = shlex.join([verb, *words])
        brief = next((flags for pattern, flags in BRIEF.items() if re.match(pattern, line)), "")
        code, output, errors = gela(verb, *map(moved, [*words, *brief.split()]))
        assert code == 0, (line, errors)
        return output

    def follow(page):
        for language, title, text in FENCE.findall(PAGES[page]):
            if title:
                Path(title).write_text(text)
                importlib.invalidate_caches()
            elif language == "python":
                exec(moved(text), {"__name__": "snippet"})
                yield capsys.readouterr().out
            elif language == "sh":
                for words in commands_in(text):
                    if not (line := shlex.join(words)).startswith(tuple(RUN_ELSEWHERE)) and line not in done:
                        yield run(*words[1:])
                        done.add(line)

    first = ["how-to/real-r2r.md", "training.md"]  # they make runs that other pages use
    together = ["how-to/live-flight.md", "live.md"]  # with the same servers
    others = [page for page in PAGES if page not in (*first, *together, *RUN_ELSEWHERE)]
    for pages in (first, together, *([page] for page in others)):
        with ExitStack() as servers:
            addresses["http"] = servers.enter_context(chat_server()).url.removesuffix("/v1")
            printed |= {page: list(follow(page)) for page in pages}
    assert len(done) > 40
    assert printed["tutorial.md"][1:3] == blocks("tutorial.md", "text")[:2]  # later ones depend on the processor


@pytest.mark.slow
def test_the_demos_drone_flies_the_live_example_to_its_landmark(gela, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(replace(preset("cities-demo"), envs=0, lanes=1), "runs/demo/cities")
    sim, serve, fly = (words[1:] for words in commands("how-to/live-flight.md")[:3])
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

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
from tests.maps.town import town
from tests.processes import SOAK, server
from tests.released import TINY, fine_tuning_file, pretraining_file
from tests.tiny import SMALL, drone_and_policy

from gela_agent import save_policy
from gela_agent.importers.hamt import policy_from_hamt
from gela_agent.policies.drone.policy import AerialGela
from gela_core.files import write_json
from gela_envs.indoor.houses import FEATURE_FILE, built_in_root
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
    "train streets-cpu": "--envs 0 --stop-after 1 --episodes 4 --validation.episodes 1 --max-steps 4",
    "data routes": "--routes 4",
    "eval teacher --task map2seq": "--max-steps 2 --split dev@2",
    "train": "--envs 0 --stop-after 1",
    "eval (runs/corridor|random)": "",
    "eval": "--max-steps 2",
    "compare runs/": "--split val_unseen@8",
    "report runs/blind": "--episodes 2 --split val_unseen@8",
    "report": "--episodes 2",
    "fly": "--max-steps 2 --simulator airsim://127.0.0.1:41451",
}
SERVERS = {"sim": "--port 0 --clock-speed 100", "serve": "--bind tcp://127.0.0.1:0"}
FIRST_PAGES = ("how-to/real-r2r.md", "training.md", "data.md")  # they make the runs and files that other pages use
LIVE_PAGES = ("how-to/live-flight.md", "live.md")
TUTORIAL = "tutorial.md"
HISTORY = Path("commands.txt")  # those that have been run in the working folder
SWEEPS = ("sweep", "gains", "rl-gains", "air-gains", "street-gains")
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
    "gela train map2seq-cpu": "training/test_flying.py",
    "gela eval runs/map2seq": "maps/test_map2seq.py",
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


def make_stand_ins():
    """Fills the working folder with small data, features, released files and runs."""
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
    Path("town.osm").write_text(town().text(), "utf-8")
    sizes = TINY | {"image": 64, "words": 30522}
    torch.save(fine_tuning_file(sizes), "best_val_unseen")
    save_policy(policy_from_hamt(pretraining_file(sizes), None, False), "runs/gela/pretrained.safetensors")
    _, drone = drone_and_policy(AerialGela, replace(SMALL, text_positions=300))
    save_policy(drone, "runs/demo/cities/best.safetensors")


class Reader:
    """Follows pages in the working folder, from top to bottom. A command that has been run is not run again."""

    def __init__(self, gela, capsys, servers):
        self._gela = gela
        self._capsys = capsys
        self._servers = servers
        chat = servers.enter_context(chat_server())
        self._addresses = {"http": chat.url.removesuffix("/v1")}
        self._done = set(HISTORY.read_text().splitlines()) if HISTORY.exists() else set()

    def follow(self, page):
        """Returns what each command and snippet printed."""
        printed = []
        for language, title, text in FENCE.findall(PAGES[page]):
            if title:
                Path(title).write_text(text)
                importlib.invalidate_caches()
            elif language == "python":
                exec(self._with_real_ports(text), {"__name__": "snippet"})
                printed.append(self._capsys.readouterr().out)
            elif language == "sh":
                printed += [self.run(*words[1:]) for words in commands_in(text) if self._is_due(words)]
        HISTORY.write_text("\n".join(self._done))
        return printed

    def run(self, verb, *words):
        line = shlex.join([verb, *words])
        if verb in SERVERS:
            _, address = self._servers.enter_context(server(verb, *words, *SERVERS[verb].split()))
            self._addresses[address.partition(":")[0]] = address
            return ""
        if verb == "train" and "--resume" not in words:
            shutil.rmtree(words[words.index("--out") + 1], ignore_errors=True)
        brief = next((flags for pattern, flags in BRIEF.items() if re.match(pattern, line)), "")
        code, output, errors = self._gela(verb, *map(self._with_real_ports, [*words, *brief.split()]))
        assert code == 0, (line, errors)
        self._done.add(f"gela {line}")
        return output

    def _is_due(self, words):
        return is_run_here(words) and shlex.join(words) not in self._done

    def _with_real_ports(self, text):
        """Servers take free ports here."""
        return re.sub(r"(tcp|airsim|http)://127.0.0.1:\d+", lambda found: self._addresses[found[1]], text)


@pytest.fixture
def reader(gela, capsys, shared_folder, tmp_path, monkeypatch):
    """Works in a copy of the folder that the first pages leave. One worker follows those, for all."""
    for model in (BERT, PHRASE_MODEL):
        require_model(model, "config.json")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)

    def follow_first_pages(folder):
        monkeypatch.chdir(folder)
        make_stand_ins()
        with ExitStack() as servers:
            first = Reader(gela, capsys, servers)
            first.run("train", "r2r-cpu", "--data", "DATA", "--features", "F", "--out", "runs/b")
            first.run(*shlex.split("eval random --task r2r --data DATA --split val_unseen --out theirs.json"))
            for page in FIRST_PAGES:
                first.follow(page)

    prepared = shared_folder("docs", follow_first_pages)
    shutil.copytree(prepared, tmp_path, symlinks=True, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with ExitStack() as servers:
        yield Reader(gela, capsys, servers)


def is_run_here(words):
    return not shlex.join(words).startswith(tuple(RUN_ELSEWHERE))


def has_something_to_run(page):
    return page not in RUN_ELSEWHERE and (blocks(page, "python") or any(map(is_run_here, commands(page))))


def test_most_commands_are_run_here():
    lines = {shlex.join(words) for page in filter(has_something_to_run, PAGES) for words in commands(page)}
    assert sum(is_run_here(shlex.split(line)) for line in lines) > 40


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if has_something_to_run(page) and page not in (*FIRST_PAGES, *LIVE_PAGES, TUTORIAL)]
)
def test_a_pages_commands_and_snippets_run(reader, page):
    reader.follow(page)


@pytest.mark.slow
def test_the_live_pages_run_with_the_same_servers(reader):
    for page in LIVE_PAGES:
        assert any(reader.follow(page))


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(reader):
    assert reader.follow(TUTORIAL)[1:3] == blocks(TUTORIAL, "text")[:2]  # later ones depend on the processor


@pytest.mark.slow
@pytest.mark.soak
def test_the_demos_drone_flies_the_live_example_to_its_landmark(gela, tmp_path, monkeypatch):
    """Only at full size does it learn the way. The quick form shows that it knows the words, and flies."""
    monkeypatch.chdir(tmp_path)
    config = replace(preset("cities-demo"), envs=0, replay_threads=1)
    if SOAK:
        train(config, "runs/demo/cities")
    else:
        brief = replace(config.imitation, steps=2)
        validation = replace(config.validation, episodes=1)
        train(replace(config, imitation=brief, validation=validation, episodes=6, max_steps=40), "runs/demo/cities")
    sim, serve, fly = (words[1:] for words in commands("how-to/live-flight.md")[:3])
    with (
        server(*sim, *SERVERS["sim"].split()) as (_, simulator),
        server(*serve, *SERVERS["serve"].split()) as (_, policy),
    ):
        limit = [] if SOAK else ["--max-steps", 2]
        code, printed, steps = gela("fly", policy, *fly[2:], "--simulator", simulator, "--out", "flight", *limit)
    assert (code, "does not know" in steps) == (0, False), steps
    assert re.search(r"\[\w+\W?\]", steps)  # the word that it is reading
    if SOAK:
        assert printed.startswith("Stopped")
        assert re.search(r"\[(yellow|spire,)\].*\[(pink|chimney\.)\]", steps, re.DOTALL)
        assert_passed_one_landmark_and_landed_by_the_other(instruction=fly[-1])


def assert_passed_one_landmark_and_landed_by_the_other(instruction):
    poses = [json.loads(line)["pose"] for line in Path("flight/steps.jsonl").read_text().splitlines()]
    spire, chimney = (
        min(
            (mark.centre for mark in build_city(201).landmarks if f"{mark.colour} {mark.kind}" == name),
            key=np.linalg.norm,
        )
        for name in re.findall(r"the (\w+ \w+)", instruction)
    )
    assert min(math.dist(pose[:2], spire) for pose in poses) < 35
    assert math.dist(poses[-1][:2], chimney) < 35
    assert -poses[-1][2] < 6


@pytest.mark.slow
@pytest.mark.soak
def test_stable_baselines_learns_in_the_example():
    """The quick form makes one update, which only has to change what the agent does."""
    main = runpy.run_path(ROOT / "examples/maskable_ppo.py")["main"]
    if SOAK:
        before, after = main()
        assert after > before + 1
    else:
        before, after = main(steps=256)
        assert after != before

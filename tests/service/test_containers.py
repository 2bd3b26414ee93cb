"""The container files, without a container engine."""

import json
import re
import subprocess
import tomllib
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from tests.processes import GELA, running, wait_for
from tests.service.hosts import run
from tests.tiny import SMALL, drone_and_policy

from gela_agent import save_policy
from gela_agent.policies.drone.policy import AerialGela
from gela_training.runs.run import Run

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "docker" / "Dockerfile").read_text()
SERVICES = yaml.safe_load((ROOT / "docker" / "compose.yaml").read_text())["services"]


def test_images_hold_every_package_install_known_extras_and_end_as_a_user():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    copied = {name for line in re.findall(r"^COPY (.*) \S+$", DOCKERFILE, re.MULTILINE) for name in line.split()}
    packages = {Path(each).parts[0] for each in project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]}
    assert copied == packages | {"pyproject.toml", "constraints.txt", project["project"]["readme"]}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / "docker/Dockerfile.dockerignore").read_text(), re.MULTILINE))
    extras = {extra for listed in re.findall(r'"\.\[(.*)\]"', DOCKERFILE) for extra in listed.split(",")}
    assert {"train"} <= extras <= project["project"]["optional-dependencies"].keys()
    stages = {text.split()[2]: text for text in re.split(r"^FROM ", DOCKERFILE, flags=re.MULTILINE)[2:]}
    assert {service["build"]["target"] for service in SERVICES.values()} <= stages.keys()
    assert {re.findall(r"^USER (.*)", text, re.MULTILINE)[-1] for text in stages.values()} == {"gela"}


@pytest.mark.slow
@pytest.mark.isolated
def test_the_compose_files_commands_fly(tmp_path):
    def here(words):
        return [word.replace("/runs", str(tmp_path)) for word in words]

    save_policy(drone_and_policy(AerialGela, replace(SMALL, text_positions=300))[1], Run(tmp_path / "cities").best)
    with ExitStack() as services:
        for name in SERVICES["flight"]["depends_on"]:
            services.enter_context(running(*GELA, *here(SERVICES[name]["command"])))
            probe = [*GELA, *SERVICES[name]["healthcheck"]["test"][2:]]
            wait_for(lambda probe=probe: not subprocess.run(probe, timeout=60).returncode, 120)
        printed = run(*GELA, *SERVICES["flight"]["command"], "--max-steps", "1", "--json", cwd=tmp_path)
    assert (tmp_path / json.loads(printed)["out"] / "flight.mp4").exists()

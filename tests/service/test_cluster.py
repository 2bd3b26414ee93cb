"""Real Ray clusters: jobs over ssh and HTTP, two nodes, and two learners."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import nullcontext
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from tests.processes import GELA, SOAK, named, running, wait_for
from tests.service.hosts import BIN, HEAD, QUIET, SMALL_STORE, WORKER, private_home, run, two_nodes

from gela_agent.checkpoint import Checkpoint
from gela_cli.job import rejoined
from gela_core.identity.provenance import read_starts
from gela_training import evaluate
from gela_training.data.store import TrajectoryStore
from gela_training.runs.run import Run

ROOT = Path(__file__).parents[2]
SHORT = ["--imitation.steps", "2", "--dagger.steps", "0", "--validation.episodes", "8", "--episodes", "64"]
isolated, slow = pytest.mark.isolated, pytest.mark.slow


def test_words_that_ray_submit_split_are_joined_again_unless_they_are_a_list():
    given = "houses-demo --out my first run --stages imitation rl --data=a b --flight.gpus 0 1 --resume"
    expected = "houses-demo|--out|my first run|--stages|imitation|rl|--data=a b|--flight.gpus|0|1|--resume"
    assert rejoined(given.split()) == expected.split("|")
    assert rejoined(["my", "run", "--task", "r2r"]) == ["my run", "--task", "r2r"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["machines", "aws"])
def test_cluster_files_fit_rays_schema_and_their_nodes_have_gpus(name):
    from ray.autoscaler._private.util import validate_config

    config = yaml.safe_load((ROOT / "cluster" / f"{name}.yaml").read_text())
    own_machines = {"available_node_types": {"node": {"node_config": {}, "resources": {}}}, "head_node_type": "node"}
    validate_config(own_machines | {"max_workers": 2, "cluster_synced_files": []} | config)
    assert all(
        each["node_config"]["InstanceType"][0] == "g" for each in config.get("available_node_types", {}).values()
    )
    assert '".[train,encoders]"' in " ".join(config["setup_commands"])
    assert all("--object-store-memory" in config[f"{node}_start_ray_commands"][-1] for node in ("head", "worker"))


def test_the_head_on_aws_may_do_all_that_starting_a_worker_takes():
    cluster, account = (
        yaml.safe_load((ROOT / "cluster" / name).read_text()) for name in ("aws.yaml", "aws-account.yaml")
    )
    made = {name: each["Properties"] for name, each in account["Resources"].items()}
    roles = {each["InstanceProfileName"]: each["Roles"][0]["Ref"] for each in made.values() if "Roles" in each}
    head, worker = (cluster["available_node_types"][name]["node_config"] for name in ("head", "worker"))
    for node in (head, worker):
        assert "ImageId" not in node
        assert node["LaunchTemplate"]["LaunchTemplateName"] == made["LaunchTemplate"]["LaunchTemplateName"]
    assert "resolve:ssm" not in json.dumps([cluster, made])
    head_role, worker_role = (roles[node["IamInstanceProfile"]["Name"]] for node in (head, worker))
    statements = [each for policy in made[head_role]["Policies"] for each in policy["PolicyDocument"]["Statement"]]
    assert {"Effect": "Allow", "Action": "iam:PassRole", "Resource": {"Fn::GetAtt": [worker_role, "Arn"]}} in statements
    assert "arn:aws:iam::aws:policy/AmazonEC2FullAccess" in made[head_role]["ManagedPolicyArns"]
    assert "arn:aws:iam::aws:policy/AmazonS3FullAccess" in made[worker_role]["ManagedPolicyArns"]


@slow
@isolated
@pytest.mark.skipif(not (shutil.which("sshd") and shutil.which("rsync")), reason="apt install openssh-server rsync")
@pytest.mark.skipif(os.getuid() != 0, reason="sshd needs root, even in a namespace")
def test_ray_submit_trains_and_ray_job_submit_evaluates(tmp_path):
    home = private_home(tmp_path / "home")
    settings = QUIET | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GELA_CACHE": os.environ["GELA_CACHE"]}
    settings["PYTHONPATH"] = os.environ["PYTHONPATH"]
    settings["PATH"] = f"{BIN}:{os.environ['PATH']}"
    for name in (".bashrc", ".bash_profile"):
        (home / name).write_text("".join(f"export {key}='{value}'\n" for key, value in settings.items()))
    for key in ("host", "user"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key)
    run("mount", "-t", "tmpfs", "none", "/run")
    Path("/run/sshd").mkdir()
    options = {"ListenAddress": "127.0.0.1", "HostKey": tmp_path / "host", "AuthorizedKeysFile": tmp_path / "user.pub"}
    options |= {"StrictModes": "no", "UsePAM": "no", "SetEnv": f"HOME={home}"}

    cluster = yaml.safe_load((ROOT / "cluster" / "machines.yaml").read_text())
    _stop, make_folder, start = cluster["head_start_ray_commands"]
    make_folder, start = (each.replace("/tmp/gela-ray-", "/run/gela-ray-") for each in (make_folder, start))
    cluster |= {"cluster_name": tmp_path.parent.name, "setup_commands": [], "file_mounts": {}}
    cluster |= {"head_start_ray_commands": [make_folder, f"{start} {SMALL_STORE}"], "worker_start_ray_commands": []}
    cluster["provider"] |= {"head_ip": "127.0.0.1", "worker_ips": []}
    cluster["auth"] = {"ssh_user": "root", "ssh_private_key": str(tmp_path / "user")}
    (file := tmp_path / "cluster.yaml").write_text(yaml.safe_dump(cluster))

    laptop = os.environ | settings | {"HOME": str(home), "RAY_TMPDIR": str(tmp_path)}
    with running(
        shutil.which("sshd"), "-D", "-f", "/dev/null", *(f"-o{key}={value}" for key, value in options.items())
    ):
        wait_for(lambda: not socket.socket().connect_ex(("127.0.0.1", 22)), 30)
        run(BIN / "ray", "up", "-y", "--no-config-cache", file, env=laptop)
        job = ["train", "houses-demo", *SHORT, "--envs", "2", "--out", "my runs/first one"]
        run(BIN / "ray", "submit", "--no-config-cache", file, ROOT / "cluster" / "submit.py", "--", *job, env=laptop)
        job = [
            "eval",
            "my runs/first one",
            "--task",
            "cvdn",
            "--split",
            "val_seen",
            "--out",
            "my results.json",
            "--json",
        ]
        where = ["--address", "http://127.0.0.1:8265", "--working-dir", ROOT / "cluster"]
        printed = run(BIN / "ray", "job", "submit", *where, "--", "python", "submit.py", *job, env=laptop)
    private = Path(f"/run/gela-ray-{os.getuid()}")
    assert (private.stat().st_mode & 0o077, (private / "ray/session_latest").exists()) == (0, True)
    assert not list(Path("/tmp/ray").glob("session*"))
    scores = json.loads(next(line for line in printed.splitlines() if line.startswith("{")))
    assert scores.items() >= evaluate(home / "my runs/first one", "cvdn", "val_seen").metrics.items()
    assert len(json.loads((home / "my results.json").read_text())) == scores["episodes"]


@slow
@isolated
def test_a_users_policy_trains_on_two_nodes_and_losing_one_changes_nothing(tmp_path):
    shutil.copy(ROOT / "examples" / "wanderer.py", tmp_path)
    rounds = ["--dagger.steps", "12", "--dagger.steps-per-round", "2", "--dagger.episodes-per-round", "100"]
    command = [*GELA, "train", "houses-demo", "--policy", "wanderer:Wanderer", *SHORT, *rounds, "--rl.steps", "2"]
    command += ["--dagger.teacher-episodes", "64", "--envs", "2", "--out"]
    hit, calm = Run(tmp_path / "hit"), Run(tmp_path / "calm")
    with two_nodes(tmp_path) as (head, worker):
        doctor = run(*GELA, "doctor", "--only", "ray", env=head)
        assert (HEAD in doctor, WORKER in doctor) == (True, True)
        with running(*command, hit.folder, env=head, cwd=tmp_path, stderr=subprocess.PIPE) as job:
            wait_for(lambda: (hit.store / "002.json").exists() or job.poll() is not None)
            remote = {each.pid for each in psutil.Process(worker.pid).children(recursive=True)}
            places = sorted(each.pid in remote for each in named("ray::CollectorActor"))
            worker.kill()
            errors = job.communicate(timeout=600)[1]
        assert (job.returncode, places, "Another takes over" in errors) == (0, [False, True], True), errors
        run(*command, calm.folder, env=head, cwd=tmp_path)
    assert [each.to_bytes() for each in TrajectoryStore(hit.store)] == [
        each.to_bytes() for each in TrajectoryStore(calm.store)
    ]
    torch.testing.assert_close(Checkpoint.read(hit.last).weights, Checkpoint.read(calm.last).weights, rtol=0, atol=0)


@slow
@isolated
def test_seeds_at_a_uri_train_on_both_nodes_with_their_actors_and_are_scored_there(tmp_path):
    (nodes := tmp_path / "nodes").mkdir()
    (sweep := tmp_path / "sweep.toml").write_text('preset = "houses-demo"\nevaluate.split = "val_seen@6"')
    flags = [*SHORT, "--seeds", 0, 1, "--envs", 1, "--replay-threads", 1, "--out", f"file://{tmp_path}/out"]
    with two_nodes(nodes) as (head, _):
        assert "| out | 2 | 6 |" in run(*GELA, "train", sweep, *flags, env=head)
    read = [next(iter(read_starts(path)[0].files)) for path in tmp_path.glob("out/*/provenance.json")]
    assert sorted(path.startswith(str(nodes)) for path in read) == [False, True]  # the worker has its own cache
    assert len(list(tmp_path.glob("out/*/evaluations/*"))) == 2


@slow
@isolated
@pytest.mark.soak
def test_two_learners_have_the_gradients_of_one_on_the_joined_batch(gela, tmp_path):
    """AdamW's first moment is a running mean of the gradients, and with no learning rate the weights stay alike.

    At full size the learners are on two nodes, and one of them is killed.
    """
    stages = ["--dagger.steps", "1", "--dagger.teacher-episodes", "32", "--dagger.episodes-per-round", "16"]
    stages += ["--rl.steps", "2", "--rl.batch-size", "8", "--envs", "0", "--replay-threads", "1"]
    stages += [word for name in ("imitation", "dagger", "rl") for word in (f"--{name}.learning-rate", "0")]
    command = ["train", "houses-demo", *SHORT, *stages, "--out"]
    assert gela(*command, tmp_path / "1")[0] == 0
    with (
        two_nodes(tmp_path) if SOAK else nullcontext((None, None)) as (head, worker),
        running(*GELA, *command, tmp_path / "2", "--learners", "2", env=head) as job,
    ):
        if worker:
            wait_for(Run(tmp_path / "2").best.exists)
            remote = psutil.Process(worker.pid).children(recursive=True)
            next(each for each in named("ray::RayTrainWorker") if each in remote).kill()
        assert job.wait(600) == 0
    one, two = (Checkpoint.read(Run(tmp_path / name).last) for name in "12")
    assert one.notes == two.notes
    assert sum(tensor.abs().sum() for name, tensor in one.extra_tensors.items() if name.endswith("exp_avg")) > 1
    torch.testing.assert_close(two.extra_tensors, one.extra_tensors, rtol=1e-3, atol=1e-6)

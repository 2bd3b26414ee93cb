import json

import numpy as np
import pytest
import torch

from gela_agent.importers.importing import import_policy
from gela_agent.policies.hamt.observations import Observations
from gela_agent.policies.map.graph import GraphMap, trail_of
from gela_agent.policies.map.sequences import NodePositions
from gela_envs import Behaviour, find_task, rollout
from gela_envs.contracts.world import STOP


@pytest.fixture
def golden(reference):
    return reference / "golden/duet"


@pytest.fixture
def where(golden, real_data, tmp_path):
    (tmp_path / "R2R").mkdir()
    (tmp_path / "R2R/annotations").symlink_to(golden.absolute())
    (tmp_path / "R2R/connectivity").symlink_to((real_data / "R2R/connectivity").absolute())
    return {"data": tmp_path, "features": golden / "features.hdf5", "split": "val_seen"}


@pytest.mark.slow
def test_an_import_walks_duets_routes_and_gets_its_scores(gela, golden, where, tmp_path):
    assert (
        gela("import", golden / "duet_tiny.safetensors", "--task", "r2r", "--heads", 4, "--out", tmp_path / "run")[0]
        == 0
    )
    flags = [word for name, value in where.items() for word in (f"--{name}", value)]
    code, out, _ = gela("eval", tmp_path / "run", "--task", "r2r", *flags, "--out", tmp_path / "results.json", "--json")
    results, expected = (json.loads(path.read_text()) for path in (tmp_path / "results.json", golden / "expected.json"))
    assert (code, len(results)) == (0, 42)
    routes = {each["instr_id"]: [row[0] for row in each["trajectory"]] for each in results}
    assert routes == {name: each["viewpoints"] for name, each in expected.items()}
    for ours, theirs in {"tl": "trajectory_lengths", "ne": "nav_error", "spl_ref": "spl", "ndtw": "nDTW"}.items():
        assert json.loads(out)[ours] == pytest.approx(
            np.mean([each["scores"][theirs] for each in expected.values()]), abs=1e-5
        )


@torch.no_grad()
def test_logits_and_maps_match_duet(golden, where):
    policy = import_policy(golden / "duet_tiny.safetensors", 4, "r2r")
    world = policy.interface.applied_to(find_task("r2r").options(**where)).open()
    for name, expected in json.loads((golden / "logits.json").read_text()).items():
        infos = []
        watch = lambda step, infos=infos: infos.append(world.describe(step.slots))  # noqa: E731
        (walked,) = rollout(world, policy, [world.find(name)], Behaviour(greedy=True), watch)
        decisions = policy.replay([walked])
        for t, step in enumerate(expected["steps"]):
            nodes, far = infos[t]["nodes"][0], world.action_space.n - policy.interface.map_nodes
            actions = {node: far + number for number, node in enumerate(nodes)}
            actions |= {node: 1 + number for number, node in enumerate(infos[t]["candidates"][0])} | {"STOP": STOP}
            assert (infos[t]["viewpoint"][0], infos[t]["view_index"][0]) == (step["viewpoint"], step["view_index"])
            assert decisions.logits[t].isfinite().sum() == len(step["fused"])
            for part, logits in (decisions.outputs | {"fused": decisions.logits}).items():
                theirs = {node: value for node, value in step[part].items() if node in step["fused"]}
                ours = logits[t, [actions[node] for node in theirs]]
                np.testing.assert_allclose(ours, list(theirs.values()), atol=1e-4, rtol=0)

        so_far, last_map = {key: rows[: t + 1] for key, rows in walked.observations.items()}, expected["last_map"]
        graph = GraphMap.of(trail_of(so_far), np.array([t + 1]), np.array([1]))
        now = Observations(so_far, None, np.ones(t + 1)).only(np.array([t]))
        order = [0, *(1 + nodes.index(node) for node in last_map["nodes"][1:])]
        assert graph.step[order].tolist() == last_map["step_ids"]
        np.testing.assert_allclose(graph.between[0][np.ix_(order, order)], last_map["distances"], atol=1e-4)
        np.testing.assert_allclose(
            NodePositions.of(graph, now, False).positions[order], last_map["position_features"], atol=1e-4
        )

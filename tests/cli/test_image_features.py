import json
import shutil
from math import cos, radians, sin, tan

import cv2
import h5py
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from tests.hub import require_model

from gela_agent.encoders import images as image_features
from gela_agent.encoders.images import ImageEncoder
from gela_envs.indoor.data.features import FeatureTable
from gela_envs.indoor.data.skybox import read_skybox, render_views, skybox_files
from gela_envs.language.hub import IMAGE_MODEL

UPRIGHT = np.array([(1, 0, 0), (0, 0, 1), (0, -1, 0)])
TILTED = Rotation.from_euler("zxy", [70, 20, -12], degrees=True).as_matrix() @ UPRIGHT


def towards(heading_deg, elevation_deg):
    heading, elevation = radians(heading_deg), radians(elevation_deg)
    return np.array([sin(heading) * cos(elevation), cos(heading) * cos(elevation), sin(elevation)])


def write_skybox(scans, viewpoint, marker, form):
    """Black faces with a red disc round `marker`, a direction in the skybox's frame."""
    folder = scans / "line" / "matterport_skybox_images"
    folder.mkdir(parents=True, exist_ok=True)
    size = 512 if form == "strip" else 1024
    b, a = (np.indices((size, size)) + 0.5) * 2 / size - 1
    one = np.ones_like(a)
    rays = [(-a, -one, -b), (-a, b, -one), (-one, b, a), (a, b, one), (one, b, -a), (-a, one, b)]
    discs = [np.tensordot(marker, ray, 1) > cos(radians(1)) * np.sqrt(1 + a * a + b * b) for ray in rays]
    faces = [disc[..., None] * np.uint8([0, 0, 255]) for disc in discs]
    files = {"_small": np.hstack(faces)} if form == "strip" else {f"{n}_sami": face for n, face in enumerate(faces)}
    for name, picture in files.items():
        cv2.imwrite(str(folder / f"{viewpoint}_skybox{name}.jpg"), picture)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("form", "view", "heading_deg", "elevation_deg"),
    [
        ("faces", 14, 70, 8),
        ("strip", 0, 355, -50),
        ("strip", 32, 250, 52),
        ("strip", 17, 135, 0),
        ("strip", 22, 310, -9),
    ],
)
def test_a_marker_lands_on_the_predicted_pixel_under_a_tilted_pose(tmp_path, form, view, heading_deg, elevation_deg):
    marker = towards(heading_deg, elevation_deg)
    write_skybox(tmp_path, "A", TILTED.T @ marker, form)
    picture = render_views(read_skybox(skybox_files(tmp_path, "line", "A")), TILTED)[view]
    heading, elevation, focal = 30 * (view % 12), 30 * (view // 12 - 1), 240 / tan(radians(30))
    ahead, right, up = (
        marker @ towards(*way) for way in ((heading, elevation), (heading + 90, 0), (heading, elevation + 90))
    )
    rows, columns = np.nonzero(picture[..., 0] > 127)
    expected = 320 + focal * right / ahead, 240 - focal * up / ahead
    assert (columns.mean() + 0.5, rows.mean() + 0.5) == pytest.approx(expected, abs=0.5)


@pytest.fixture
def images(gela, toy, tmp_path):
    """Runs the command on two viewpoints, with a small ViT of three classes."""
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8, "num_hidden_layers": 1}
    config = ViTConfig(image_size=32, num_labels=3, initializer_range=0.3, **sizes)
    ViTForImageClassification(config).save_pretrained(model := tmp_path / "a vit")
    preparation = {"size": 32, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (model / "preprocessor_config.json").write_text(json.dumps(preparation))
    toy.building("line", {"A": (0, 0, 0), "B": (2, 0, 0)}, ["AB"])
    for viewpoint, heading in (("A", 0), ("B", 90)):
        write_skybox(toy.root / "scans", viewpoint, towards(heading, 0), "strip")
    return lambda out, *flags: gela("features", "images", toy.root / "scans", "--out", out, "--model", model, *flags)


@pytest.mark.slow
def test_a_stopped_extraction_goes_on_and_writes_hamts_layout(images, tmp_path, monkeypatch):
    def stopped_at_b(files):
        if files[0].name.startswith("B"):
            raise KeyboardInterrupt
        return read_skybox(files)

    whole, parts = tmp_path / "whole.hdf5", tmp_path / "parts.hdf5"
    assert images(whole, "--batch-size", 72)[0] == 0
    with monkeypatch.context() as patch:
        patch.setattr(image_features, "read_skybox", stopped_at_b)
        assert (images(parts)[0], parts.exists()) == (130, False)
    shutil.copytree(tmp_path / "parts.hdf5.parts", tmp_path / "bare.hdf5.parts")
    assert images(tmp_path / "bare.hdf5", "--no-logits")[0] == 0
    assert FeatureTable(tmp_path / "bare.hdf5").logits.shape == (2, 36, 0)
    read = []
    monkeypatch.setattr(
        image_features, "read_skybox", lambda files: read.append(files[0].name[0]) or read_skybox(files)
    )
    assert (images(parts, "--batch-size", 10)[0], read) == (0, ["B"])
    with h5py.File(whole) as expected, h5py.File(parts) as found:
        assert {key: each.shape for key, each in found.items()} == {"line_A": (36, 11), "line_B": (36, 11)}
        assert not np.allclose(found["line_A"], found["line_B"])
        for key in found:
            np.testing.assert_allclose(found[key], expected[key], atol=1e-5)
    assert (FeatureTable(parts).width, FeatureTable(parts).logits.shape) == (8, (2, 36, 3))
    assert not list(tmp_path.glob("*.parts"))


@pytest.mark.slow
def test_a_damaged_or_missing_skybox_is_named(images, tmp_path):
    (path := next(tmp_path.rglob("A_skybox_small.jpg"))).write_bytes(b"not a picture")
    assert f"{path} is not a picture" in images(tmp_path / "out.hdf5")[2]
    path.unlink()
    assert "neither A_skybox_small.jpg nor A_skybox0_sami.jpg" in images(tmp_path / "out.hdf5")[2]


@pytest.mark.slow
def test_the_real_vit_gives_its_class_token_and_then_its_logits():
    from transformers import ViTForImageClassification

    require_model(IMAGE_MODEL)
    encoder = ImageEncoder(IMAGE_MODEL, logits=True, device=torch.device("cpu"))
    prepared = encoder.prepare(np.random.default_rng(0).integers(256, size=(1, 480, 640, 3), dtype=np.uint8))
    vit, pixels = ViTForImageClassification.from_pretrained(IMAGE_MODEL), torch.tensor(prepared) / 127.5 - 1
    with torch.no_grad():
        token = vit.vit(pixels.permute(0, 3, 1, 2)).last_hidden_state[:, 0]
        np.testing.assert_allclose(encoder.encode(prepared), torch.cat([token, vit.classifier(token)], 1), atol=1e-4)

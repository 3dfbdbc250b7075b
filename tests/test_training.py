"""Training, on the demo's clip, which a real codec coded. Making clips with a codec is in test_codecs.py."""

import json
import shutil
import subprocess
import sys
from itertools import count

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from bqe_codec import BqeError, Enhancer
from bqe_codec.postfilter.store import load_model, save_model
from bqe_codec.settings import read_settings
from bqe_codec.training import optimise, samples
from bqe_codec.training.clips import make_clip, wanted_colours
from bqe_codec.training.default2_objective import Default2Objective
from bqe_codec.training.degradation import compressed, cut, faint, posterised, relit
from bqe_codec.training.graphics import graphics
from bqe_codec.training.recipe import Recipe
from bqe_codec.training.restoration_recipe import RestorationRecipe, trains_restoration
from tests.conftest import ROOT
from tests.helpers import enhance_all, gain, write_frames
from tests.test_release import GAINS, RELEASE

RECIPE = """crop = 3000
{more}
[data]
pairs = [{{ source = "frames", decoded = "decoded", qp = 40 }}]
clips = 2
targets = 1
[estimator]
steps = 2
batch = 2
[network]
steps = {steps}
batch = 2
rate = 0.003
"""


@pytest.fixture
def recipe(clip, tmp_path):
    def write(more="", steps=4):
        (path := tmp_path / "recipe.toml").write_text(RECIPE.format(more=more, steps=steps))
        return "train", path, "--cache", tmp_path / "cache", "--threads", "1", "--device", "cpu"

    write_frames(tmp_path / "frames", clip[0][:3])
    write_frames(tmp_path / "decoded", clip[1][:3])
    threads = torch.get_num_threads()
    yield write
    torch.set_num_threads(threads)


def test_an_interrupted_run_resumes_to_the_same_weights(bqe, recipe, tmp_path, monkeypatch):
    bqe(*(command := recipe()), "-o", tmp_path / "whole")
    with monkeypatch.context() as patch:
        loss, calls = Default2Objective.loss, count()

        def failing(*arguments):
            if next(calls) == 2:
                raise BqeError("interrupted")
            return loss(*arguments)

        patch.setattr(optimise, "CHECKPOINT_SECONDS", 0)
        patch.setattr(Default2Objective, "loss", failing)
        with pytest.raises(AssertionError, match="interrupted"):
            bqe(*command, "-o", tmp_path / "resumed")
    assert (tmp_path / "resumed" / "network.checkpoint").exists()
    bqe(*command, "-o", tmp_path / "resumed")
    assert len({load_model(tmp_path / name / "model.safetensors").sha256 for name in ("whole", "resumed")}) == 1
    bqe(*recipe(steps=5), "-o", tmp_path / "whole", fails="another recipe")


def test_two_processes_train_what_one_does(bqe, recipe, tmp_path):
    command = recipe('model = { family = "paper" }', steps=2)
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        "2",
    ]
    subprocess.run([*launch, "-m", "bqe_codec", *command, "-o", "two"], cwd=tmp_path, check=True, timeout=300)
    bqe(*command, "-o", tmp_path / "one")
    one, two = (load_model(tmp_path / name / "model.safetensors").network.state_dict() for name in ("one", "two"))
    torch.testing.assert_close(one, two, atol=1e-3, rtol=1e-3)
    assert one["enhancement.0.reconstruct.2.weight"].any()


@pytest.mark.parametrize("name", ["default", "small"])
def test_fine_tuning_starts_from_a_shipped_model_and_works_as_one(bqe, recipe, clip, tmp_path, name):
    bqe(*recipe(steps=2), "--model", name, "-o", tmp_path / "tuned")
    tuned = Enhancer(tmp_path / "tuned" / "model.safetensors")
    assert tuned.model.sha256 != load_model(name).sha256
    assert gain(clip[0][0], clip[1][0], enhance_all(tuned, clip[1][:1], qp=clip[2])[0])[0] > 0.3
    lines = map(json.loads, (tmp_path / "tuned" / "validation.jsonl").read_text().splitlines())
    scores = {line["step"]: line["y"] for line in lines if line["stage"] == "network"}
    assert list(scores) == [0, 2] and min(scores.values()) > 0.5 and tuned.model.config == load_model(name).config


def test_edited_weights_can_be_saved_as_a_model_of_their_own(clip, tmp_path):
    model = load_model("small")
    network = model.eager()
    network.enhancement.exit.weight.data *= 0.5
    save_model(tmp_path / "edited", model.config, network)
    half, whole = (
        gain(clip[0][0], clip[1][0], enhance_all(Enhancer(name), clip[1][:1])[0])[0]
        for name in (tmp_path / "edited", "small")
    )
    assert 0.3 < half < whole - 0.1


def test_a_mesh_becomes_a_moving_voxelised_clip(tmp_path):
    mesh = trimesh.creation.icosphere(3)
    texture = Image.fromarray(np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8))
    mesh.visual = trimesh.visual.TextureVisuals(mesh.vertices[:, :2] / 2 + 0.5, image=texture)
    mesh.export(tmp_path / "ball.glb")
    (tmp_path / "r.toml").write_text('[data]\nmeshes = "*.glb"\nclips = 2\npoints = 6000\nframes = 3\ncodings = [{}]')
    data = read_settings(tmp_path / "r.toml", Recipe).data[0]
    first, again, other = (make_clip(data, {}, 0, index) for index in (0, 0, 1))
    np.testing.assert_array_equal(first.source[2], again.source[2])
    start, end, elsewhere = (frame.positions.tolist() for frame in (*first.frames[::2], other.frames[0]))
    assert len(first.frames) == 3 and len(start) > 1000 and start not in (end, elsewhere)


@pytest.mark.parametrize("seed", range(12))
def test_graphics_and_changes_of_light_give_whole_frames(seed):
    rng = np.random.default_rng(seed)
    frames = graphics(rng.uniform(-20, 20, (9000, 3)) * (1, 1, 0), 2000, 3, rng)
    for change in (posterised, relit, cut):
        for (positions, rgb), (before, _) in zip(change(frames, rng), frames, strict=True):
            assert positions.shape == rgb.shape == before.shape and rgb.dtype == np.uint8 and len(rgb) > 500


def test_colours_are_paired_by_position_under_lossy_geometry():
    source = np.array([[0, 0, 0], [0, 0, 1], [8, 0, 0]]), np.array([[10] * 3, [40] * 3, [200] * 3], np.uint8)
    assert wanted_colours(source, np.array([[8.0, 0, 0], [0, 0, 0]]))[:, 0].tolist() == [200, 20]
    assert wanted_colours(source, source[0][::-1].astype(float))[:, 0].tolist() == [200, 40, 10]


def test_samples_are_made_again_when_their_code_changes(bqe, recipe, tmp_path, monkeypatch):
    bqe(*(command := recipe(steps=0)), "-o", tmp_path / "run")
    digest = samples.source_digest
    monkeypatch.setattr(samples, "source_digest", lambda name: digest(name)[:: -1 if "objective" in name else 1])
    bqe(*command, "-o", tmp_path / "run")
    assert len(list((tmp_path / "cache").glob("*/default-2-*"))) == 2


def test_the_first_releases_checkpoint_resumes(bqe, clip, tmp_path):
    """It stopped three steps short of the stored export. The demo's clip stands in for the codec's."""
    run = shutil.copytree(RELEASE / "run", tmp_path / "run")
    for name, clouds in zip(("source", "decoded"), clip, strict=False):
        write_frames(run / name, clouds[:3])
    text = (run / "recipe.toml").read_text().partition("[data]")[0].replace('{ tmc13 = "$BQE_TMC13" }', "{}")
    pair = '{ source = "source", decoded = "decoded", qp = 40 }'
    (run / "recipe.toml").write_text(f"{text}[data]\nclips = 2\npairs = [{pair}]")
    bqe("train", run / "recipe.toml", "-o", run, "--device", "cpu")
    results = enhance_all(Enhancer(run / "model.safetensors", "cpu"), clip[1][:3])
    np.testing.assert_allclose(list(map(gain, clip[0], clip[1], results)), GAINS["export.pt"]["gains"], atol=0.03)


def test_a_faint_source_is_the_same_picture_with_less_contrast(clip):
    before = clip[0][0].colours
    ((_, after),) = faint([(clip[0][0].positions, before)], np.random.default_rng(0))
    assert after[:, 1].std() < 0.61 * before[:, 1].std()
    assert np.corrcoef(before[:, 1], after[:, 1])[0, 1] > 0.95


def test_a_group_can_be_kept_from_the_network(bqe, recipe, tmp_path):
    command = recipe()
    command[1].write_text(command[1].read_text().replace("[data]", "[data]\nestimator_only = true"))
    bqe(*command, "-o", tmp_path / "run", fails="no clip")


def test_a_compressed_source_keeps_each_colour_near_its_point(clip):
    frame = clip[0][0].positions.astype("i4"), clip[0][0].colours
    (after,) = compressed([frame], np.random.default_rng(0))
    (positions, colours), (moved, coded) = ((p[(i := np.lexsort(p.T))], c[i]) for p, c in (frame, after))
    np.testing.assert_array_equal(moved, positions)
    assert 0.5 < np.abs(coded.astype(int) - colours).mean() < 10


@pytest.mark.parametrize("path", sorted((ROOT / "tools" / "recipes").glob("*.toml")), ids=lambda path: path.stem)
def test_the_shipped_recipes_are_valid(path, tmp_path, monkeypatch):
    (tmp_path / "a.glb").touch()
    for name in ("BQE_TMC13", "BQE_GESTM", "BQE_MESHES", "BQE_PHOTOS", "BQE_SEQUENCES", "BQE_FIRST"):
        monkeypatch.setenv(name, str(tmp_path))
    restores = trains_restoration(path)
    stage = read_settings(path, RestorationRecipe).colour if restores else read_settings(path, Recipe).network
    assert stage.steps or stage.epochs

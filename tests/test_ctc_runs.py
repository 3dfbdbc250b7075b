"""`ctc`, `verify`, `guide` and cfg files on the real codecs."""

import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import LocalCluster

from bqe_codec.evaluation import schedule
from bqe_codec.evaluation.plan import Plan
from bqe_codec.frames.ply import Cloud, write_ply
from bqe_codec.frames.synthetic import ball
from bqe_codec.hosts.conditions import condition
from bqe_codec.hosts.modes import frame_md5
from tests.conftest import DATA
from tests.helpers import columns, spell, write_frames


@pytest.fixture
def frames(tmp_path):
    return write_frames(tmp_path / "my 100% frames", [ball(index, 40) for index in range(3)], 9)


def kill_a_busy_worker(pids):
    for _ in range(3000):
        for worker in map(psutil.Process, pids):
            if worker.children():
                worker.kill()
                return True
        time.sleep(0.02)
    return False


def test_ctc_measures_resumes_and_notices_changes(bqe, tmc13, frames, tmp_path):
    plan = f'qps = [46, 40, 34, 28]\n[[sequences]]\nname = "ball"\nframes = "{frames.name}"\ncount = 2\n'
    (path := tmp_path / "plan.toml").write_text(plan)
    command = ("ctc", path, "-o", out := tmp_path / "out", "--codec", tmc13.path, "--json")
    first = json.loads(bqe(*command))
    average = first["summary"]["BQE"]["average"]
    assert average["gain"]["y"] > 0.5 and average["bd_rate"]["y"] < average["bd_rate_total"]["y"] < 0
    again = json.loads(bqe("bdrate", out / "csv" / "BQE.anchor.csv", out / "csv" / "BQE.test.csv", "--json"))
    assert again["y"] == pytest.approx(average["bd_rate"]["y"])
    assert json.loads(bqe(*command)) == first  # the times too, so nothing ran
    path.write_text(plan.replace(", 40, 34, 28", "") + "[[variants]]\nname = 'g'\nmode = 'guided'")
    (point,) = json.loads(bqe(*command))[
        "points"
    ]  # guidance does not pay here, so the plain stream's decode stands for it
    assert point["test"]["decode_seconds"] == first["points"][0]["test"]["decode_seconds"]
    write_frames(frames, [ball(0, 40, seed=1)], 9)
    assert json.loads(bqe(*command))["points"][0]["anchor"]["stream_md5"] != first["points"][0]["anchor"]["stream_md5"]


def test_ctc_on_dask_gives_the_local_figures_though_a_worker_dies(bqe, tmc13, frames, tmp_path):
    plan = f'qps = [40, 34]\n[[sequences]]\nname = "ball"\nframes = "{frames.name}"\n'
    (path := tmp_path / "plan.toml").write_text(plan)
    command = ("ctc", path, "--codec", tmc13.path, "--json", "--threads", 1, "-o")
    local = json.loads(bqe(*command, tmp_path / "local"))
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        ThreadPoolExecutor() as pool,
    ):
        killed = pool.submit(kill_a_busy_worker, [nanny.pid for nanny in cluster.workers.values()])
        remote = json.loads(bqe(*command, tmp_path / "remote", "--scheduler", cluster.scheduler_address))
    assert killed.result()
    assert [p["test"]["frame_psnr"] for p in remote["points"]] == [p["test"]["frame_psnr"] for p in local["points"]]


def test_a_c2_run_has_mpegs_labels_and_geometry_and_a_copy_verifies(bqe, codec, frames, tmp_path):
    plan = 'condition = "c2-octree-inter"\nrates = ["r03"]\noptions = { randomAccessPeriod = 2 }\n'
    (path := tmp_path / "plan.toml").write_text(
        f'{plan}[[sequences]]\nname = "a ball"\nframes = "{frames.name}"\nprecision = 10'
    )
    (point,) = json.loads(bqe("ctc", path, "-o", tmp_path / "out", "--codec", codec.path, "--json"))["points"]
    assert (point["rate"], point["qp"]) == ("r03", 40) and point["test"]["decoded_points"] < point["test"]["points"] / 2
    assert 60 < point["anchor"]["psnr"]["d1"] == point["test"]["psnr"]["d1"] < point["test"]["psnr"]["d2"] < 80
    shutil.copytree(tmp_path / "out" / "streams", tmp_path / "copy" / "streams")
    shutil.rmtree(frames)
    (stream,) = (tmp_path / "copy").rglob("*.bin")
    assert stream.name == "a-ball_c2-octree-inter+randomAccessPeriod=2_r03.bin"
    assert "--qp=40" in stream.with_suffix(".commands.txt").read_text()
    assert "Total bitstream size" in stream.with_suffix(".encode.log").read_text()
    command = ("verify", tmp_path / "copy", "--codec", codec.path, "--threads", 2)
    assert "2 of 2 decodes of 1 streams match (6 frames)" in bqe(*command)
    lines = stream.with_suffix(".recon.md5").read_text().splitlines()
    stream.with_suffix(".recon.md5").write_text("\r\n".join([lines[0], lines[0], lines[0]]))
    stream.with_suffix(".BQE.md5").unlink()
    bqe(*command, fails=f"2 of 2 decodes failed, first codec/{stream.name}: frame 1 differs")


def test_anchors_outlive_a_change_of_filter(tmc13, frames, tmp_path, monkeypatch):
    def folders(**variant):
        plan = Plan(qps=[40], sequences=[{"name": "s", "frames": frames}], variants=[{"name": "v", **variant}])
        (point,) = schedule.Schedule(plan, tmp_path, tmc13.path, "cpu", 1).points
        return point.anchor.folder, point.enhanced.folder

    found = [folders(), folders(model="paper"), folders(delay=0), folders(known_qp=False)]
    monkeypatch.setattr(schedule, "_hash_code", lambda _: "other code")
    anchors, enhanced = zip(*found, folders(), strict=True)
    assert (len(set(anchors)), len(set(enhanced))) == (1, 5)


def test_a_rerun_into_a_folder_of_release_0_1_loses_nothing(bqe, tmc13, tmp_path):
    stored = DATA / "release-0.1"
    shutil.copytree(stored / "results", out := tmp_path / "results")
    (tmp_path / "plan.toml").write_text((stored / "plan.toml").read_text() + "enhance = false")
    write_frames(tmp_path / "small", [ball(0, 20)])
    for _ in range(2):
        bqe("ctc", tmp_path / "plan.toml", "-o", out, "--codec", tmc13.path)
    for path in filter(Path.is_file, (stored / "results").rglob("*")):
        name = path.relative_to(stored / "results")
        assert (out / ("" if name.parts[0] == "jobs" else "release-0.1") / name).read_bytes() == path.read_bytes()
    assert "-41.4" in bqe("report", out / "release-0.1")


def write_cfg(path, codec, rate, more=""):
    options, qp = condition("c2-octree-intra").at(codec, rate, 10)
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = "".join(f"{name}: {value}\n" for name, value in options.items())
    path.write_text(f"# mine\nmode: 0\n{lines}qp: {qp}  # colour\nattribute: color\n{more}", newline="\r\n")
    return path


def test_a_cfg_file_gives_the_stream_that_the_encoder_itself_makes_of_it(bqe, codec, frames, tmp_path):
    cfg = write_cfg(tmp_path / "my.cfg", codec, "r04", "qp: 10\nqpChromaOffset: 5\n")  # too late to count
    own = [codec.path, "-c", cfg, "--uncompressedDataPath=f_9.ply", f"--compressedStreamPath={tmp_path / 'own'}"]
    subprocess.run(own, cwd=frames, check=True, capture_output=True)
    command = ("encode", frames / "f_9.ply", "-o", tmp_path / "s", "--condition", cfg, "--codec", codec.path)
    bqe(*command)
    assert (tmp_path / "s").read_bytes() == (tmp_path / "own").read_bytes()
    write_cfg(cfg, codec, "r04", "autoSeqBbox: 0\nseqOrigin: 0, 0, 0\nseqSizeWhd: 9, 9, 9")
    bqe(*command, fails="outside the box")


def test_a_plan_takes_a_whole_tree_of_cfg_files(bqe, tmc13, frames, tmp_path):
    for name in ("one/ball/r02", "one/ball/r05", "one/other/r01", "two/ball/r03", "three/other/r01"):
        write_cfg(tmp_path / "cfg" / name / "encoder.cfg", tmc13, name[-3:])
    plan = (
        f'condition = "cfg"\nvariants = [{{ name = "v", enhance = false }}]\n[[sequences]]\nframes = "{frames.name}"\n'
    )
    (path := tmp_path / "plan.toml").write_text(plan + 'name = "Ball"')
    command = ("ctc", path, "-o", tmp_path / "out", "--codec", tmc13.path, "--json")
    found = [(point["variant"], point["rate"], point["qp"]) for point in json.loads(bqe(*command))["points"]]
    assert found == [("v, cfg/one", "r02", 46), ("v, cfg/one", "r05", 28), ("v, cfg/two", "r03", 40)]
    path.write_text(plan + 'name = "cube"')
    bqe(*command, fails="has a sequence named 'cube'")


def test_guide_gives_the_stream_of_guided_mode(bqe, codec, frames, tmp_path):
    shared = ("--codec", codec.path, "--always-signal", "-o")
    for mode in ("plain", "guided"):
        bqe("encode", frames, "--rate", "r03", "--mode", mode, *shared, tmp_path / mode)
    assert "mode: plain" in bqe("inspect", tmp_path / "plain")
    for stream in ("plain", "guided"):
        bqe("guide", tmp_path / stream, "--source", frames, *shared, tmp_path / "out")
        assert (tmp_path / "out").read_bytes() == (tmp_path / "guided").read_bytes()
    bqe("guide", tmp_path / "plain", "--source", frames / "f_9.ply", *shared, tmp_path / "out", fails="has 3 frames")


def test_deep_colours_normals_and_a_model_file_reach_the_run_and_its_check(bqe, tmc13, tmp_path):
    cloud = ball(0, 24)
    fields = columns(cloud) | {c: np.rint(cloud.rows[c] * (1023 / 255)).astype("u2") for c in ("red", "green", "blue")}
    (tmp_path / "deep.ply").write_bytes(spell(fields))
    write_ply(tmp_path / "plain.ply", cloud)
    up = dict(zip(("nx", "ny", "nz"), np.tile(np.float32([0, 0, 1]), (len(cloud.rows), 1)).T, strict=True))
    write_ply(tmp_path / "normals.ply", Cloud.of(cloud.positions, None, **up))
    shutil.copy(DATA / "release-0.1" / "fine-tuned.safetensors", model := tmp_path / "mine")
    (tmp_path / "plan.toml").write_text(
        """condition = "c2-octree-intra"
        rates = ["r01"]
        variants = [{ name = "v", model = "mine", delay = 0 }]
        sequences = [
            { name = "8", frames = "plain.ply", precision = 9 },
            { name = "10", frames = "deep.ply", precision = 9, bit_depth = 10, normals = "normals.ply" },
        ]"""
    )
    found = json.loads(bqe("ctc", tmp_path / "plan.toml", "-o", tmp_path / "out", "--codec", tmc13.path, "--json"))
    plain, deep = (point["test"]["psnr"] for point in found["points"])
    assert plain.pop("d2") != deep.pop("d2") and plain == deep
    model.unlink()
    assert "4 of 4" in bqe("verify", tmp_path / "out", "--codec", tmc13.path)
    command = ("encode", tmp_path / "deep.ply", "-o", tmp_path / "s", "--condition", "c2-octree-intra", "--rate", "r01")
    bqe(*command, "--codec", tmc13.path, fails="--bit-depth")
    bqe(*command, "--codec", tmc13.path, "--bit-depth", 10, "--precision", 9)
    assert frame_md5(tmp_path / "s") == found["points"][0]["anchor"]["stream_md5"]

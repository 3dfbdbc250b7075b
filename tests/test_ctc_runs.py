"""Whole `ctc` runs on the real codecs."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from distributed import LocalCluster

from bqe_codec.frames.synthetic import ball
from tests.helpers import write_frames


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
    (point,) = json.loads(bqe(*command))["points"]  # guidance does not pay here, so the blind decode stands for it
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

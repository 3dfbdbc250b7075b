"""Plans, job running and reports. Whole runs on the real codecs are in test_ctc_runs.py."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from distributed import LocalCluster

from bqe_codec import BqeError
from bqe_codec.evaluation import slurm
from bqe_codec.evaluation.jobs import Job, Reference
from bqe_codec.evaluation.plan import Plan
from bqe_codec.evaluation.report import write_reports
from bqe_codec.evaluation.run import run_jobs, workers_for
from bqe_codec.evaluation.schedule import Point
from bqe_codec.evaluation.summary import summarise
from bqe_codec.metrics.psnr import weighted
from bqe_codec.settings import read_settings
from tests.conftest import DATA, ROOT

NAME = "=1+1 <script>|a_b& $x$ \\input{y} é 点云"
STORED = DATA / "release-0.1" / "results"


@dataclass(frozen=True)
class Errand(Job):
    """A job that only records where it ran, after doing what its label says."""

    def _work(self, scratch):
        if self.label == "fail":
            raise BqeError("no luck")
        if self.label == "die once" and not (mark := self.folder.with_suffix(".died")).exists():
            mark.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return {"pid": os.getpid()}


def errands(folder, *labels):
    jobs = [Errand(label, folder / str(index), Reference(()), None) for index, label in enumerate(labels)]
    return jobs, [Point("v", "s", job, job, None) for job in jobs]


def test_one_failure_loses_no_other_job_and_finished_jobs_are_kept(tmp_path):
    jobs, points = errands(tmp_path, "a", "fail", "b")
    for _ in range(2):
        with workers_for(2, None, None) as workers:
            assert run_jobs(points, workers) == ["fail: no luck"]
        assert jobs[2].stored() == {"pid": os.getpid()}
        assert jobs[0].stored()["pid"] in (os.getpid(), "kept")
        (jobs[0].folder / "result.json").write_text('{"pid": "kept"}')
    assert jobs[0].stored() == {"pid": "kept"}


def test_a_dask_run_survives_a_killed_worker(tmp_path):
    jobs, points = errands(tmp_path, "a", "die once", "b", "c")
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        workers_for(2, cluster.scheduler_address, None) as workers,
    ):
        assert run_jobs(points, workers) == []
    pids = {job.stored()["pid"] for job in jobs}
    assert os.getpid() not in pids and jobs[1].stored()["pid"] != int((tmp_path / "1.died").read_text())


MOCK_SLURM = {
    "sbatch": 'sh -c "$(cat "$1")" >/dev/null 2>&1 &\necho $! | tee -a "$QUEUE"',
    "squeue": 'for id in $(cat "$QUEUE"); do grep -qs "^State:.[^Z]" /proc/$id/status && echo $id; done; true',
    "scancel": 'if squeue | grep -qx "$1"; then kill "$1"; fi',
}


@pytest.fixture
def mock_slurm(tmp_path, monkeypatch):
    """Slurm's three commands as local processes, and the arguments of a cluster whose job is its one worker."""
    for name, script in MOCK_SLURM.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("QUEUE", str(tmp_path / "queue"))
    monkeypatch.setattr(slurm, "POLL_SECONDS", 0.1)
    monkeypatch.chdir(ROOT)
    local = {"scheduler_options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}}
    local["worker_extra_args"] = ["--host=127.0.0.1", "--no-dashboard"]
    return {"cores": 1, "memory": "4GB", "nanny": False, "python": f"exec {sys.executable}", **local}


def test_a_slurm_job_that_ends_is_replaced(tmp_path, mock_slurm):
    _, points = errands(tmp_path, "a", "die once", "b")
    with workers_for(1, None, mock_slurm) as workers:
        assert run_jobs(points, workers) == []
    assert len((tmp_path / "queue").read_text().split()) == 2


def test_a_slurm_run_stops_when_its_jobs_keep_ending_or_are_refused(tmp_path, mock_slurm):
    _, points = errands(tmp_path, "a", "b")
    with workers_for(1, None, mock_slurm | {"job_script_prologue": ["exit"]}) as workers:
        (failure,) = run_jobs(points, workers)
    assert failure.startswith("2 jobs did not run: 3 Slurm jobs in a row") and "walltime" in failure
    (tmp_path / "sbatch").write_text("#!/bin/sh\necho no such partition >&2; exit 1")
    with workers_for(1, None, mock_slurm) as workers:
        assert "no such partition" in run_jobs(points, workers)[0]


def made_up_results():
    def side(qp, scale, lift):
        bits, geometry = round(scale * 10 ** (7 - qp / 10)), round(scale * 200_000 / qp)
        sizes = {"colour_bits": bits, "total_bits": bits + geometry, "geometry_bits": geometry, "side_bits": 0}
        costs = {f"{part}_{unit}": 2 / scale for part in ("encode", "decode") for unit in ("seconds", "peak_bytes")}
        psnr = weighted([60 - qp / 2 + lift] * 3) | {"d1": 80 - qp, "d2": 85 - qp}
        return {"psnr": psnr, "frame_psnr": [[30] * 3] * 2, "points": 9, "decoded_points": 9, **sizes, **costs}

    rates = {"r02": 40, "r04": 30, "r05": 20, "qp10": 10}
    facts = {"codec": "c", "condition": "c1-inter", "mode": "plain", "tools": [], "enhance": False}
    facts["rates"] = {NAME: list(rates), "far": list(rates)}
    points = [
        {"variant": NAME, "sequence": name, "rate": rate, "qp": qp, "anchor": side(qp, 1, 0), "test": side(qp, *test)}
        for name, test in ((NAME, (0.5, 0)), ("far", (1, 30)))
        for rate, qp in rates.items()
    ]
    empty = {name: {} for name in ("software", "codecs", "models", "tools")}
    sequences = {name: {"frames": 2, "sha256": "0" * 64} for name in (NAME, "far")}
    results = {"title": NAME, "device": "cpu", "threads": 1, "variants": {NAME: facts}, "sequences": sequences, **empty}
    results |= {"points": points, "failures": []}
    return results | summarise(results)


def rows_of(path):
    return list(csv.DictReader(io.StringIO(path.read_text())))


def test_reports_hold_the_figures_and_keep_names_as_text(tmp_path):
    write_reports(results := made_up_results(), tmp_path)
    own, average = results["summary"][NAME]["sequences"][NAME], results["summary"][NAME]["average"]
    assert (own["bd_rate"]["y"], own["time"]["decoder"], average["gain"]["y"]) == (pytest.approx(-50), 2, 15)
    assert average["bd_rate"]["y"] is None and "disjoint" in results["notes"][0]
    page, latex, markdown = ((tmp_path / name).read_text() for name in ("report.html", "results.tex", "results.md"))
    assert "<script>" not in page + markdown and "&lt;script&gt;" in page and 'src="http' not in page
    assert r"a\_b\& \$x\$ \textbackslash{}input\{y\}" in latex and r"\|a\_b" in markdown
    assert all("-50.0" in text and "n/a" in text for text in (page, latex, markdown))
    assert "| Average | +15.000 | +15.000 | +15.000 | +15.000 |\n" in markdown and "| Least | +0.000" in markdown
    row = rows_of(next((tmp_path / "csv").glob("*.test.csv")))[0]
    assert [row[key] for key in ("sequence", "variant", "enc.bits.colour", "dec.d1-psnr")] == [
        "'" + NAME,
        "r02",
        "500",
        "40",
    ]
    row = rows_of(tmp_path / "csv" / "bd-rates.csv")[0]
    assert [float(row[key]) for key in ("geometry.d2", "colour.y", "total.d1")] == pytest.approx([-50] * 3, abs=0.02)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles_alone_and_fits(tmp_path):
    write_reports(made_up_results(), tmp_path)
    subprocess.run(["pdflatex", "-halt-on-error", "results.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    assert "Overfull" not in (tmp_path / "results.log").read_text("latin-1")


def test_release_0_1_results_give_their_reports_again(bqe, tmp_path):
    shutil.copytree(STORED, folder := tmp_path / "results")
    before = json.loads((STORED / "results.json").read_text())
    after = json.loads(bqe("report", folder, "--json"))
    for group in ("gain", "bd_rate", "bd_rate_total", "luma_gain", "time"):
        assert after["summary"]["BQE"]["average"][group] == pytest.approx(before["summary"]["BQE"]["average"][group])
    assert [row["variant"] for row in rows_of(folder / "csv" / "BQE.test.csv")] == ["r02", "r03", "r04", "r05"]
    assert "With BQE, r03 (QP 40)" in (folder / "report.html").read_text()
    for name in ("results.json", "release-0.1/csv/BQE.test.csv"):
        assert (folder / name).read_bytes() == (STORED / name.removeprefix("release-0.1/")).read_bytes()
    before["variants"]["BQE"]["options"]["randomAccessPeriod"] = "8"
    (folder / "results.json").write_text(json.dumps(before))
    assert "c1-inter+randomAccessPeriod=8" in bqe("report", folder, "--json")
    (folder / "results.json").write_text(json.dumps(before | {"format": 2}))
    bqe("report", folder, fails="has format 2")


SEQUENCE = '[[sequences]]\nname = "s"\nframes = "f"\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "sequences: Field required"),
        ("qp = [1]\n" + SEQUENCE, "qp: no such setting"),
        (SEQUENCE * 2, "two sequences are named"),
        (SEQUENCE + "count = 0", "sequences.1.count"),
        (SEQUENCE + '[[variants]]\nname = "v"\ncodec = "x"', "must name one of"),
        (SEQUENCE.replace('"f"', '"$NOT_SET_ANYWHERE/f"'), "NOT_SET_ANYWHERE is not set"),
        ('condition = "c1-intre"\n' + SEQUENCE, "no condition or cfg file named 'c1-intre'"),
        ('qps = [40]\nrates = ["r01"]\n' + SEQUENCE, "qps or rates, not both"),
        ("[[", "not valid TOML"),
    ],
)
def test_a_bad_plan_is_explained(bqe, tmp_path, text, cause):
    (tmp_path / "plan.toml").write_text(text)
    assert "plan.toml" in bqe("ctc", tmp_path / "plan.toml", "-o", tmp_path / "out", fails=cause)


def test_paths_start_at_the_plan_and_windows_files_open(tmp_path):
    (tmp_path / "plan.toml").write_text("\ufeff" + SEQUENCE, newline="\r\n")
    assert read_settings(tmp_path / "plan.toml", Plan).sequences[0].frames == tmp_path / "f"


@pytest.mark.parametrize("path", sorted((ROOT / "tools" / "plans").glob("*.toml")), ids=lambda path: path.stem)
def test_the_shipped_plans_are_valid(path, monkeypatch):
    for name in ("BQE_TMC13", "BQE_GESTM", "BQE_SEQUENCES", "BQE_RUNS"):
        monkeypatch.setenv(name, "/data")
    assert all(sequence.frames.parent == Path("/data") for sequence in read_settings(path, Plan).sequences)

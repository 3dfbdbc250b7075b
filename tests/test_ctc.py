"""Plans, job running and reports. Whole runs on the real codecs are in test_ctc_runs.py."""

import csv
import io
import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from distributed import LocalCluster

from bqe_codec import BqeError
from bqe_codec.evaluation.jobs import Job
from bqe_codec.evaluation.plan import Plan
from bqe_codec.evaluation.report import write_reports
from bqe_codec.evaluation.run import executor_for, run_jobs
from bqe_codec.evaluation.schedule import Point
from bqe_codec.evaluation.summary import summarise
from bqe_codec.metrics.psnr import weighted
from bqe_codec.settings import read_settings
from tests.conftest import ROOT

NAME = "=1+1 <script>|a_b& $x$ \\input{y}"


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
    jobs = [Errand(label, folder / str(index), (), None, False) for index, label in enumerate(labels)]
    return jobs, [Point("v", "s", 0, job, job, None) for job in jobs]


def test_one_failure_loses_no_other_job_and_finished_jobs_are_kept(tmp_path):
    jobs, points = errands(tmp_path, "a", "fail", "b")
    for _ in range(2):
        with executor_for(2, None, None) as executor:
            assert run_jobs(points, executor) == ["fail: no luck"]
        assert jobs[2].stored() == {"pid": os.getpid()}
        assert jobs[0].stored()["pid"] in (os.getpid(), "kept")
        (jobs[0].folder / "result.json").write_text('{"pid": "kept"}')
    assert jobs[0].stored() == {"pid": "kept"}


def test_a_dask_run_survives_a_killed_worker(tmp_path):
    jobs, points = errands(tmp_path, "a", "die once", "b", "c")
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        executor_for(2, cluster.scheduler_address, None) as executor,
    ):
        assert run_jobs(points, executor) == []
    workers = {job.stored()["pid"] for job in jobs}
    assert os.getpid() not in workers and jobs[1].stored()["pid"] != int((tmp_path / "1.died").read_text())


def made_up_results():
    def side(qp, scale, lift):
        bits = round(scale * 10 ** (7 - qp / 10))
        sizes = {
            "colour_bits": bits,
            "total_bits": bits + 5000,
            "geometry_bits": 5000,
            "points": 9,
            "decoded_points": 9,
        }
        costs = {f"{part}_{unit}": 2 / scale for part in ("encode", "decode") for unit in ("seconds", "peak_bytes")}
        return {"psnr": weighted([60 - qp / 2 + lift] * 3), "pictures": {"source": "", "decoded": ""}, **sizes, **costs}

    facts = {
        "codec": "c",
        "condition": "c1-inter",
        "mode": "plain",
        "tools": [],
        "enhance": False,
        "qps": [40, 30, 20, 10],
    }
    points = [
        {"variant": NAME, "sequence": name, "qp": qp, "anchor": side(qp, 1, 0), "test": side(qp, scale, lift)}
        for name, scale, lift in ((NAME, 0.5, 0), ("far", 1, 30))
        for qp in facts["qps"]
    ]
    empty = {name: {} for name in ("software", "codecs", "models")}
    sequences = {name: {"frames": 1, "sha256": "0"} for name in (NAME, "far")}
    results = {"title": NAME, "device": "cpu", "threads": 1, "variants": {NAME: facts}, "sequences": sequences, **empty}
    results |= {"points": points, "failures": []}
    return results | summarise(results)


def test_reports_hold_the_figures_and_keep_names_as_text(tmp_path):
    write_reports(made_up_results(), tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    own, average = results["summary"][NAME]["sequences"][NAME], results["summary"][NAME]["average"]
    assert (own["bd_rate"]["y"], own["time"]["decoder"], average["gain"]["y"]) == (pytest.approx(-50), 2, 15)
    assert average["bd_rate"]["y"] is None and "disjoint" in results["notes"][0]
    page, latex, markdown = ((tmp_path / name).read_text() for name in ("report.html", "results.tex", "results.md"))
    assert "<script>" not in page + markdown and "&lt;script&gt;" in page and 'src="http' not in page
    assert r"a\_b\& \$x\$ \textbackslash{}input\{y\}" in latex and r"\|a\_b" in markdown
    assert all("-50.0" in text and "n/a" in text for text in (page, latex, markdown))
    row = next(csv.DictReader(io.StringIO(next((tmp_path / "csv").glob("*.test.csv")).read_text())))
    assert (row["sequence"], row["variant"], row["enc.bits.colour"]) == ("'" + NAME, "r01", "500")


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

"""Opening the results that this release or an earlier one wrote."""

import json
import shutil
from pathlib import Path

from bqe_codec.errors import BqeError
from bqe_codec.evaluation.jobs import Result, read_result
from bqe_codec.frames.atomic import scratch_folder
from bqe_codec.hosts.binary import FAMILIES, Codec
from bqe_codec.hosts.conditions import condition
from bqe_codec.hosts.content import ANY_CONTENT
from bqe_codec.text import read_text

RESULT_FORMAT = 1  # keys may be added within a format
RESULTS = "results.json"
OUTPUTS = (RESULTS, "results.md", "results.tex", "report.html")
SIDES = ("anchor", "test")
_EARLIER = "release-0.1"


def _read(folder: Path) -> Result:
    try:
        results = json.loads(read_text(folder / RESULTS))
    except ValueError as error:
        raise BqeError(f"{folder / RESULTS}: not valid JSON: {error}") from None
    if not isinstance(results, dict) or not {"format", "variants", "points"} <= set(results):
        raise BqeError(f"{folder / RESULTS}: was not written by bqe ctc")
    if results["format"] != RESULT_FORMAT:
        raise BqeError(f"{folder / RESULTS}: has format {results['format']}, and this release reads {RESULT_FORMAT}")
    return results


def _is_from_0_1(results: Result) -> bool:
    return "tools" not in results


def _upgrade_0_1(results: Result) -> None:
    """It stored no labels of rate points or changed options, and gave each process the peak memory of the run."""
    for name, facts in results["variants"].items():
        family = next(key for key, shown in FAMILIES.items() if shown == results["codecs"][facts["codec"]]["name"])
        preset, options = condition(facts["condition"]), facts["options"]
        known = frozenset([*options, *(name for name in preset.by_family[family] if name[-1] != "?")])
        codec = Codec(Path(), family, "", known, None, False, "")
        own = preset.options_for(codec)
        facts["condition"] = preset.with_options({k: v for k, v in options.items() if own.get(k) != v}).label
        rates = {qp: preset.setup(codec, ANY_CONTENT, qp=qp).rate for qp in facts["qps"]}
        facts["rates"] = {sequence: list(rates.values()) for sequence in results["sequences"]}
        for point in (point for point in results["points"] if point["variant"] == name):
            point["rate"] = rates[point["qp"]]
            for side in SIDES:
                point[side] |= {"encode_peak_bytes": None, "decode_peak_bytes": None}
    results["tools"] = {}


def read_results(folder: Path) -> Result:
    """As `gather` gives them. The close-ups come from the stored jobs, where those are at hand."""
    results = _read(folder)
    if _is_from_0_1(results):
        _upgrade_0_1(results)
    jobs = filter(None, map(read_result, sorted((folder / "jobs").glob("*"))))
    pictures = {str(job["psnr"]): job["pictures"] for job in jobs if "pictures" in job}
    for side in (point[side] for point in results["points"] for side in SIDES):
        side["psnr"] = {name: float(value) for name, value in side["psnr"].items()}  # JSON has "inf" as text
        side["frame_psnr"] = [list(map(float, frame)) for frame in side["frame_psnr"]]
        if found := pictures.get(str(side["frame_psnr"])):
            side["pictures"] = found
    return results


def keep_earlier_outputs(folder: Path) -> None:
    """A rerun cannot reproduce what release 0.1 measured, so its reports are copied aside first."""
    try:
        earlier = _is_from_0_1(_read(folder))
    except (OSError, BqeError):
        return
    if earlier and not (folder / _EARLIER).exists():
        with scratch_folder(folder / _EARLIER) as scratch:
            for path in [*(folder / name for name in OUTPUTS), *folder.glob("csv/*")]:
                if path.is_file():
                    (copy := scratch / _EARLIER / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, copy)
            (scratch / _EARLIER).rename(folder / _EARLIER)

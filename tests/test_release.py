"""What users stored with release 0.1.0 still opens, and gives what it gave. The fixtures were written by it."""

import json

import numpy as np
import pytest

from bqe_codec import Enhancer
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.postfilter.registry import SHIPPED
from bqe_codec.postfilter.store import load_model
from bqe_codec.stream.units import USER_DATA, read_units, survey
from tests.conftest import DATA
from tests.helpers import enhance_all, gain
from tests.stand_in import OUTPUT, frame, run, unit

RELEASE = DATA / "release-0.1"
GAINS = json.loads((RELEASE / "gains.json").read_text())


def stored_decode(family, sources):
    """The demo's source after `family`'s inter coding at QP 34: the plain decode of the stored guided stream."""
    with np.load(RELEASE / "guided-decoded.npz") as planes:
        rows = planes[family].cumsum(axis=1, dtype=np.uint8).T
    parts = np.split(rows, np.cumsum([len(cloud.rows) for cloud in sources])[:-1])
    return [cloud.with_colours(colours) for cloud, colours in zip(sources, parts, strict=True)]


@pytest.mark.parametrize("spec", SHIPPED, ids=lambda spec: spec.name)
def test_each_shipped_model_has_its_registered_id(spec):
    assert load_model(spec.name).sha256[:16] == spec.id
    assert [other.id[:4] for other in SHIPPED].count(spec.id[:4]) == 1


@pytest.mark.parametrize("name", ["default", "paper", "fine-tuned.safetensors", "export.pt"])
def test_weights_and_exports_keep_their_gains(clip, name):
    wanted, enhancer = GAINS[name], Enhancer(RELEASE / name if "." in name else f"{name}-1", "cpu")
    assert enhancer.model.sha256 == wanted["sha256"]
    results = enhance_all(enhancer, clip[1][: len(wanted["gains"])])
    np.testing.assert_allclose(list(map(gain, clip[0], clip[1], results)), wanted["gains"], atol=0.03)


@pytest.mark.parametrize("family", ["tmc13", "gestm"])
def test_a_guided_stream_selects_its_model_and_keeps_its_gains(host, clip, tmp_path, family):
    stream, decoded = RELEASE / f"{family}-guided.bin", stored_decode(family, clip[0])
    units, script = list(read_units(stream)), []
    for number, (coded, cloud) in enumerate(zip(survey(stream).frames, decoded, strict=True)):
        script += [unit(u.type, u.payload) for u in units[coded.last_unit + 1 :][:1] if u.type == USER_DATA]
        script.append(frame(cloud.positions, cloud.colours[:, [1, 2, 0]], number, qp=34))
    done, records = run(host, tmp_path, script, FilterSettings(device="cpu").variables())
    results = [record.colours[:, [2, 0, 1]] for record in records if record.kind == OUTPUT]
    assert done.returncode == 0 and len(script) > len(results)
    np.testing.assert_allclose(list(map(gain, clip[0], decoded, results)), GAINS[stream.name], atol=0.03)

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bqe_codec.errors import BqeError
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.conditions import condition
from bqe_codec.hosts.content import Content

_PRESETS = (Path(__file__).parents[1] / "bqe_codec/hosts/conditions.toml").read_text()
_OPTIONS = frozenset(re.findall(r'(\w+)\??"? = ', _PRESETS)) | {"seqOrigin", "seqSizeWhd"}
TMC13 = Codec(Path("tmc3"), "tmc13", "", _OPTIONS, None, False, "")
GESTM = replace(TMC13, family="gestm")


@pytest.mark.parametrize(
    ("precision", "scales"),
    [
        (10, "0.125 0.25 0.5 0.75 0.875 0.9375"),
        (11, "0.0625 0.125 0.25 0.5 0.75 0.875"),
        (14, "0.00390625 0.0078125 0.015625 0.0625 0.125 0.25"),
    ],
)
def test_octree_scales_follow_the_precision(precision, scales):
    c2 = condition("c2-octree-inter")
    points = [c2.at(GESTM, rate, precision) for rate in c2.rates(GESTM)]
    assert [options["sequenceScale"] for options, _ in points] == scales.split()
    assert [qp for _, qp in points] == [51, 46, 40, 34, 28, 22]


def test_options_vary_by_codec_and_sequence():
    trisoup = condition("c2-trisoup-intra")
    assert trisoup.rates(TMC13) == ("r01", "r02", "r03", "r04")
    options, qp = trisoup.for_sequence("queen").at(GESTM, "r06", 10)
    assert (qp, options["trisoupNodeSize"], options["seqOrigin"]) == (27, "4", "0,271,146")
    with pytest.raises(BqeError, match="no rate point 'r06'"):
        trisoup.at(TMC13, "r06", 10)
    with pytest.raises(BqeError, match="needs a rate point"):
        trisoup.options_for(TMC13)
    with pytest.raises(BqeError, match="cannot code"):
        condition("c2-trisoup-inter").rates(TMC13)


def test_a_sequence_is_mpegs_only_if_name_precision_and_box_agree():
    low = np.array([40, 5, 90])
    assert Content.of(["loot_vox10_1000"], low, np.array([400, 1023, 490])) == Content(10, "8ivfbv2_loot_vox10")
    assert Content.of(["loot"], low, np.array([500, 1023, 490])) == Content(10)
    assert Content.of(["basketball"], low, np.array([500, 900, 490])) == Content(10)
    assert Content.of(["looter"], low, np.array([400, 1023, 490])) == Content(10)

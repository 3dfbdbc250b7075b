import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bqe_codec.errors import BqeError
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.cfg_files import read_cfg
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
    setup = trisoup.setup(GESTM, Content(10, "queen"), "r06")
    assert (setup.qp, setup.options["trisoupNodeSize"], setup.options["seqOrigin"]) == (27, "4", "0,271,146")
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


@pytest.mark.parametrize(
    ("name", "rate", "qp", "label"),
    [
        ("c1-inter", None, 46, "r02"),
        ("c1-inter", None, 37, "qp37"),
        ("c1-predicting", None, 10, "r01"),
        ("c2-octree-inter", None, 34, "r04"),
        ("c2-octree-inter", "r04", 30, "r04-qp30"),
    ],
)
def test_a_rate_point_has_mpegs_label_only_if_it_is_mpegs(name, rate, qp, label):
    setup = condition(name).setup(TMC13, Content(10), rate, qp)
    assert (setup.rate, setup.qp) == (label, qp)


def test_a_cfg_file_keeps_its_order_and_its_includes(tmp_path):
    (tmp_path / "base.cfg").write_text(
        "\ufeffqp : 20\nframeCount: 9\nattribute: reflectance\nseqOrigin: 1, 2, 3 # far\n"
    )
    (tmp_path / "my.cfg").write_text("config: base.cfg\n\n  qp: 30\nattribute: color\nqp: 40\nplanarEnabled: 1")
    setup = read_cfg(tmp_path / "my.cfg", None)
    assert (setup.rate, setup.qp, setup.options["seqOrigin"]) == ("qp30", 30, "1, 2, 3")
    assert setup.before == (("qp", "20"), ("attribute", "reflectance"))
    assert setup.after == (("qp", "40"), ("planarEnabled", "1"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mode: 1", "configures a decoder"),
        ("qp: 30", "codes no colour"),
        ("\nqp=30", "line 2"),
        ("qp: (undef)\nattribute: color", "not a whole number"),
        ("config: my.cfg", "includes itself"),
        ("convertPlyColourspace: 0\nattribute: color", "colourMatrix"),
    ],
)
def test_a_bad_cfg_file_is_explained(tmp_path, text, cause):
    (tmp_path / "my.cfg").write_text(text)
    with pytest.raises(BqeError, match=cause):
        read_cfg(tmp_path / "my.cfg", None)


def test_changed_options_show_in_the_label():
    assert condition("c1-inter").with_options({"planarEnabled": True}).label == "c1-inter+planarEnabled=1"

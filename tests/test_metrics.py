import json

import bjontegaard
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bqe_codec.frames.ply import Cloud
from bqe_codec.metrics import bdrate
from bqe_codec.metrics.bdrate import Curve, bd_delta
from bqe_codec.metrics.iwssim import iw_ssim, projected_iw_ssim
from bqe_codec.metrics.psnr import decibels, errors
from tests.conftest import DATA
from tests.helpers import write_frames
from tests.metric_cases import cloud_pairs, image_pairs

STORED = json.loads((DATA / "metrics.json").read_text())
RATES, PSNRS = [100, 250, 700, 2000], [30.0, 32.5, 35.25, 39.0]


@pytest.mark.parametrize("name", cloud_pairs())
def test_psnr_equals_pc_error(name):
    np.testing.assert_allclose(decibels(errors(*cloud_pairs()[name])), STORED["pc_error 0.14.2"][name], atol=0.001)


@pytest.mark.parametrize("name", image_pairs())
def test_iw_ssim_equals_piq(name):
    assert iw_ssim(*image_pairs()[name]) == pytest.approx(STORED["piq 0.8.0"][name], abs=1e-4)


def test_psnr_is_the_mean_of_frames_and_valid_json(bqe, clip, tmp_path):
    source, decoded = write_frames(tmp_path / "a", clip[0][:2], 9), write_frames(tmp_path / "b", clip[1][:2])
    figures = json.loads(bqe("psnr", source, decoded, "--json", "--iwssim"))
    y, cb, cr = np.mean([decibels(errors(clip[0][i], clip[1][i])) for i in range(2)], axis=0)
    assert [figures[key] for key in ("y", "cb", "cr", "ycbcr")] == pytest.approx([y, cb, cr, (6 * y + cb + cr) / 8])
    assert 0.5 < figures["iwssim"] < 1
    same = json.loads(bqe("psnr", source, source, "--json", "--iwssim"), parse_constant=pytest.fail)
    assert (same["y"], same["iwssim"]) == ("inf", pytest.approx(1))
    bqe("psnr", source, decoded / "f_0.ply", fails="has 2 frames")


@given(st.integers(0, 2**32), st.integers(4, 7))
def test_bd_figures_equal_an_independent_library(seed, points):
    rng = np.random.default_rng(seed)
    curves = [
        (np.exp(rng.uniform(0.5, 1.2, points).cumsum()), 30 + rng.uniform(1, 3, points).cumsum()) for _ in range(2)
    ]
    delta = bd_delta(*(Curve(rates[::-1], psnrs[::-1]) for rates, psnrs in curves))
    assert delta.rate == pytest.approx(bjontegaard.bd_rate(*curves[0], *curves[1], method="pchip", min_overlap=0))
    assert delta.psnr == pytest.approx(bjontegaard.bd_psnr(*curves[0], *curves[1], method="pchip", min_overlap=0))


@pytest.mark.parametrize(
    ("rates", "psnrs", "error"),
    [
        (RATES[:3], PSNRS[:3], bdrate.TooFewPointsError),
        (RATES, [30, 33, 32, 39], bdrate.NotMonotoneError),
        ([100, 100, 700, 2000], PSNRS, bdrate.NotMonotoneError),
        (RATES, [40, 41, 42, 43], bdrate.DisjointError),
        (RATES, [30, 31, 32, np.inf], bdrate.InvalidPointError),
        ([0, 1, 2, 3], PSNRS, bdrate.InvalidPointError),
    ],
)
def test_bad_curves_have_named_errors(rates, psnrs, error):
    with pytest.raises(error):
        bd_delta(Curve(RATES, PSNRS), Curve(rates, psnrs))


def table(scale=1.0, lift=0.0):
    return "rate,y,cb,cr\n" + "".join(
        f"{r * scale},{p + lift},{p + 5},{p + 6}\n" for r, p in zip(RATES, PSNRS, strict=True)
    )


@pytest.fixture
def compare(bqe, tmp_path):
    def run(test, anchor=None, fails=None):
        (tmp_path / "a.csv").write_text(anchor or table())
        (tmp_path / "t.csv").write_text(test, newline="")
        out = bqe("bdrate", tmp_path / "a.csv", tmp_path / "t.csv", "--json", fails=fails)
        return out if fails else json.loads(out)

    return run


@pytest.mark.parametrize(
    "respell",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").upper(),
        lambda text: text.replace("cr\n", "cr\nbits,dB,dB,dB\n# QP 51\n#50,29,30,31\n"),
        lambda text: text.replace("1600.0", '"1,600.0"'),
        lambda text: text.replace(",", ";").replace(".", ",").replace("1600", "1\xa0600"),
        lambda text: text.replace(",", ";").replace(".", ",").replace("1600", "1.600"),
        lambda text: "My results\n\n" + text.replace(",", ", ") + ",,,\n",
    ],
)
def test_csv_as_people_save_it(compare, respell):
    figures = compare(respell(table(0.8)))
    assert [figures[key] for key in ("y", "cb", "cr", "ycbcr")] == pytest.approx([-20] * 4)


def test_doubtful_csv_is_named_or_flagged(compare):
    compare(table().replace("2000.0", '"2,000"'), fails="line 5")
    compare(table().replace("35.25", "n/a"), fails="line 4: y")
    compare(table() + "#REF!,40,45,46\n", fails="line 6: rate is '#REF!'")
    compare("a,b\n1,2\n", fails="no header")
    compare(table(lift=20), fails="disjoint")
    assert "barely overlap" in compare(table(lift=8))["flags"][0]


def test_mpeg_csv_gives_both_rates_for_each_sequence(compare):
    def mpeg(scales):
        rows = [
            f"c1,{name},r0,{p},{p},{p},{r * s + 1000},{r * s}"
            for name, s in scales.items()
            for r, p in zip(RATES, PSNRS, strict=True)
        ]
        return "\n".join(["config,sequence,variant,dec.y-psnr,dec.cb-psnr,dec.cr-psnr,enc.bits,enc.bits.colour", *rows])

    figures = compare(mpeg({"a": 0.9, "b": 0.5}), mpeg({"b": 1, "a": 1}))
    assert (figures["rate"], figures["y"], figures["sequences"]["b"]["y"]) == (
        "colour bits",
        pytest.approx(-30),
        pytest.approx(-50),
    )
    assert figures["total"]["rate"] == "total bits" and -30 < figures["total"]["y"] < 0
    compare(mpeg({"a": 1}), mpeg({"b": 1}), fails="no curve for 'a'")


def deep(cloud, peak):
    wide = {name: np.rint(cloud.rows[name] * (peak / 255)).astype("u2") for name in cloud.colour_names}
    return Cloud.of(cloud.positions, None, **wide)


@pytest.mark.parametrize("bits", [10, 12])
def test_deep_colours_need_their_depth_and_then_give_the_8_bit_figure(bqe, clip, tmp_path, bits):
    source, decoded = (
        write_frames(tmp_path / name, [deep(frames[0], 2**bits - 1)])
        for name, frames in zip("ab", clip[:2], strict=True)
    )
    bqe("psnr", source, decoded, fails="--bit-depth")
    bqe("psnr", source, decoded, "--bit-depth", 9, fails="more than 9 bits")
    expected = decibels(errors(clip[0][0], clip[1][0]))[0], projected_iw_ssim(clip[0][0], clip[1][0])
    for other in (decoded, write_frames(tmp_path / "c", clip[1][:1])):
        figures = json.loads(bqe("psnr", source, other, "--bit-depth", bits, "--json", "--iwssim"))
        assert figures["y"] == pytest.approx(expected[0], abs=0.01) and figures["iwssim"] == expected[1]


def test_deep_colours_are_measured_at_their_own_depth(clip):
    source = deep(clip[0][0], 1000)
    luma = decibels(errors(source, source.with_colours(source.colours + 1), 10))[0]
    assert luma == pytest.approx(20 * np.log10(1023))


@pytest.mark.parametrize("peaks", [(65535, 200), (200, 65535)])
def test_a_dark_frame_does_not_pass_for_8_bits(bqe, clip, tmp_path, peaks):
    folder = write_frames(tmp_path, [deep(clip[0][0], peak) for peak in peaks])
    bqe("psnr", folder, folder, fails="--bit-depth")
    assert "inf" in bqe("psnr", folder, folder, "--bit-depth", 16)


def test_grey_has_no_chroma_error(clip):
    grey = [frames[0].with_colours(frames[0].colours[:, [1, 1, 1]]) for frames in clip[:2]]
    for decoded in (grey[1], Cloud(grey[1].rows[::2])):
        y, cb, cr = decibels(errors(grey[0], decoded))
        assert 20 < y < 50 and cb == cr == np.inf


def test_offset_numbers_are_paired_in_order_only_if_the_geometry_agrees(bqe, clip, tmp_path):
    source = write_frames(tmp_path / "source", clip[0][1:3], 1)
    assert "Y inf" in bqe("psnr", source, write_frames(tmp_path / "renumbered", clip[0][1:3], 0))
    bqe("psnr", source, write_frames(tmp_path / "earlier", clip[0][:2], 0), fails="numbers are offset")
    bqe("psnr", source, write_frames(tmp_path / "later", clip[0][2:4], 2), fails="numbers are offset")


def rows(form, scale):
    return "".join(
        form.format(n=n, r=r * scale, y=p, u=p + 5, v=p + 6, a=r) + "\n"
        for n, (r, p) in enumerate(zip(RATES, PSNRS, strict=True), 1)
    )


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("name,bpp,Y,U,V,time", "data/queen.ply,{r},{y},{u},{v},1.5"),
        ("name,Bitrate (kbps),PSNR-Y [dB],psnr_cb,Cr PSNR", "r0{n},{r},{y},{u},{v}"),
        (
            'rate,bpp_geo,bpp_att,"  c[0],    F","  c[0],PSNRF","  c[1],PSNRF","  c[2],PSNRF",Y-PSNR,YUV-PSNR',
            "{n},0.5,{r},1e-4,{y},{u},{v},{y},3",
        ),
        ("Rate,bpp,Y-PSNR,U-PSNR,V-PSNR", "R{n},{r},{y},{u},{v}"),
    ],
)
def test_the_headings_of_published_results(compare, header, form):
    figures = compare(f"{header}\n{rows(form, 0.8)}", f"{header}\n{rows(form, 1)}")
    assert [figures[key] for key in ("y", "cb", "cr", "ycbcr")] == pytest.approx([-20] * 4)


def test_a_count_of_bits_may_have_a_thousands_separator(compare):
    anchor, test = (table(scale).replace("rate", "enc.bits.colour") for scale in (1, 0.8))
    assert compare(test.replace("1600.0", '"1,600"'), anchor)["y"] == pytest.approx(-20)


def test_rates_in_different_units_are_refused(compare):
    compare(table().replace("rate", "Rate (Mbps)"), table().replace("rate", "Rate (kbps)"), fails="units may differ")


def test_a_missing_or_faulty_component_leaves_the_others_their_figures(compare):
    luma = compare("rate,y\n" + rows("{r},{y}", 0.8))
    assert [luma[key] for key in ("y", "cb", "ycbcr", "flags")] == [pytest.approx(-20), None, None, []]
    dipped = compare(table(0.8).replace("44.0", "40.0"))
    assert [dipped[key] for key in ("y", "cb", "cr", "ycbcr")] == [pytest.approx(-20), None, pytest.approx(-20), None]
    assert len(dipped["flags"]) == 1 and "cb, rate: the test curve is not monotone" in dipped["flags"][0]
    compare("rate,y\n" + rows("{r},{y}", 1).replace("39.0", "31"), fails="not monotone")


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("A.enc.bits.colour,A.dec.y-psnr,B.enc.bits.colour,B.dec.y-psnr", "{a},{y},{r},{y}"),
        ("bpp_test,bpp_anchor,Y (test),Y (anchor)", "{r},{a},{y},{y}"),
        ("rate,y,,rate,y", "{a},{y},,{r},{y}"),
        ("Proposed,,Anchor,\nrate,y,rate,y", "{r},{y},{a},{y}"),
    ],
)
def test_anchor_and_test_side_by_side(bqe, compare, tmp_path, header, form):
    (path := tmp_path / "sheet.csv").write_text(text := f"{header}\n{rows(form, 0.8)}")
    assert json.loads(bqe("bdrate", path, "--json"))["y"] == pytest.approx(-20)
    assert "Y -20.00 %" in bqe("bdrate", path, path)
    compare(text, fails="name it alone")
    bqe("bdrate", tmp_path / "a.csv", fails="name the test's file too")


def test_merged_cells_name_the_sequence_once(bqe, tmp_path):
    blocks = (name + rows(",{a},{y},{r},{y}", scale) for name, scale in (("loot", 0.9), ("queen", 0.5)))
    (path := tmp_path / "sheet.csv").write_text("Sequence,bpp,Y,bpp,Y\n" + "".join(blocks))
    text = bqe("bdrate", path)
    assert "bpp:  Y -30.00 %" in text and "queen:  Y -50.00 %" in text

"""`bqe patch`, on a skeleton that has only the names that it looks for."""

import pytest

SKELETON = {
    "TMC3.cpp": """#include "io_tlv.h"
SequenceEncoder::compress()
{
  bytestreamFile.open();
  bytestreamFile.close();
}
SequenceEncoder::compressOneFrame()
{
  clock->stop();
}
SequenceDecoder::decompress()
{
  for (;;)
    decoder.decompress(caf\xe9);
  fin.clear();
}
SequenceDecoder::onOutputCloud()
{
  clock->stop();
}
""",
    "decoder.cpp": """#include "io_tlv.h"
PCCTMC3Decoder3::storeCurrentCloudAsRef()
{
  keep(_refFrameSeq,
       frame);
}
PCCTMC3Decoder3::decodeCurrentBrick()
{
  parseAbh(unit);
}
""",
    "encoder.cpp": """#include "io_hls.h"
PCCTMC3Encoder3::compress()
{
  // Apply global scaling
}""",
}


def checkout(folder, newline="\n"):
    (folder / "tmc3").mkdir()
    for name, text in SKELETON.items():
        (folder / "tmc3" / name).write_bytes(text.replace("\n", newline).encode("latin-1"))
    return snapshot(folder)


def snapshot(folder):
    return {path.name: path.read_bytes() for path in (folder / "tmc3").iterdir()}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_patching_only_inserts_repeats_harmlessly_and_undoes_exactly(bqe, tmp_path, newline):
    original = checkout(tmp_path, newline)
    assert "would change" in bqe("patch", tmp_path, "--check")
    assert snapshot(tmp_path) == original
    bqe("patch", tmp_path)
    patched = snapshot(tmp_path)
    assert set(patched) - set(original) == {"bqe_hook.h", "bqe_abi.h"}
    for name, content in original.items():
        lines = patched[name].split(newline.encode())
        assert [line for line in lines if b"bqe" not in line] == content.split(newline.encode())
    assert f"frame);{newline}  bqe::filterReference".encode() in patched["decoder.cpp"]
    assert "already patched" in bqe("patch", tmp_path)
    assert snapshot(tmp_path) == patched
    bqe("patch", tmp_path, "--undo")
    assert snapshot(tmp_path) == original


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("encoder.cpp", b"Apply global", b"", "global scaling` in PCCTMC3Encoder3::compress is missing"),
        ("TMC3.cpp", b"fin.clear();", b"fin.clear(); fin.clear();", "ambiguous"),
        ("TMC3.cpp", b"onOutputCloud", b"renamed", "function SequenceDecoder::onOutputCloud is missing"),
        ("decoder.cpp", b"decodeCurrentBrick", b"renamed", "attribute headers"),
    ],
)
def test_a_bad_insertion_point_is_named_and_nothing_changes(bqe, tmp_path, name, old, new, cause):
    (tmp_path / "tmc3" / name).write_bytes(checkout(tmp_path)[name].replace(old, new))
    before = snapshot(tmp_path)
    assert name in bqe("patch", tmp_path, fails=cause)
    assert snapshot(tmp_path) == before


def test_an_older_hook_is_replaced(bqe, tmp_path):
    checkout(tmp_path)
    bqe("patch", tmp_path)
    current = snapshot(tmp_path)
    (tmp_path / "tmc3" / "bqe_abi.h").write_text("#define BQE_ABI_VERSION 1\n")
    old = SKELETON["decoder.cpp"].replace(
        "(unit);\n", "(unit);\n  bqe::noteSlice(attr_sps, attr_aps, abh);  // bqe-hook\n"
    )
    (tmp_path / "tmc3" / "decoder.cpp").write_text(old)
    assert "changed bqe_abi.h, decoder.cpp" in bqe("patch", tmp_path)
    assert snapshot(tmp_path) == current


def test_another_folder_is_refused(bqe, tmp_path):
    bqe("patch", tmp_path, fails="not a TMC13 or GeS-TM checkout")

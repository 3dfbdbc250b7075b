"""What a codec needs to embed conda's Python, on imitations of its layout."""

import subprocess
import sys

from bqe_codec.plugin.conda import runtime_variables


def environment(prefix, revision):
    (prefix / "conda-meta").mkdir(parents=True)
    (lib := prefix / "lib").mkdir()
    for name in (f"libstdc++.so.6.0.{revision}", "libgcc_s.so.1"):
        (lib / name).touch()
    (lib / "libstdc++.so.6").symlink_to(f"libstdc++.so.6.0.{revision}")
    return prefix


def test_only_a_newer_cpp_runtime_is_preloaded_and_only_once(tmp_path, monkeypatch):
    assert runtime_variables(tmp_path) == runtime_variables(environment(tmp_path / "old", 9)) == {}
    monkeypatch.setenv("LD_PRELOAD", "libm.so.6")
    variables = runtime_variables(new := environment(tmp_path / "new", 999))
    assert variables == {"LD_PRELOAD": f"libm.so.6 {new}/lib/libstdc++.so.6 {new}/lib/libgcc_s.so.1"}
    monkeypatch.setenv("LD_PRELOAD", variables["LD_PRELOAD"])
    assert runtime_variables(new) == variables


def test_a_linked_torch_finds_the_libraries_beside_its_real_files(tmp_path):
    name = "libtorch_global_deps.so"
    for arguments in (["libneeded.so"], [name, "-L.", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-lneeded"]):
        subprocess.run(["g++", "-shared", "-xc++", "/dev/null", "-o", *arguments], cwd=tmp_path, check=True)
    (lib := tmp_path / "torch" / "lib").mkdir(parents=True)
    (lib / name).symlink_to(tmp_path / name)
    (lib.parent / "__init__.py").write_text(f"import ctypes; ctypes.CDLL({str(lib / name)!r})")
    mend = "from bqe_codec.plugin.conda import load_linked_torch; load_linked_torch(); "
    before, after = (
        subprocess.run([sys.executable, "-c", first + "import torch"], cwd=tmp_path, capture_output=True, text=True)
        for first in ("", mend)
    )
    assert "libneeded.so" in before.stderr
    assert (after.returncode, after.stderr) == (0, "")

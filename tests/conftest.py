import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from bqe_codec import Enhancer
from bqe_codec.cli import main
from bqe_codec.cli.demo import demo_clip
from bqe_codec.hosts.binary import Codec

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
HOST = "tests/native/stand_in_host.cpp"

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def compile_cpp(source, out, *flags):
    subprocess.run(["g++", f"-I{ROOT / 'patches'}", ROOT / source, "-o", out, *flags, "-ldl"], check=True)
    return out


def named_codec(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name a patched binary")
    return Codec.at(os.environ[variable])


@pytest.fixture(scope="session", params=["BQE_TMC13", "BQE_GESTM"])
def codec(request):
    return named_codec(request.param)


@pytest.fixture(scope="session")
def tmc13():
    return named_codec("BQE_TMC13")


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    return compile_cpp(HOST, tmp_path_factory.mktemp("host") / "host", "-std=c++11", "-Wall", "-Wextra", "-Werror")


@pytest.fixture(scope="session")
def clip():
    """Source frames, the same after TMC13, and the QP."""
    return demo_clip()


@pytest.fixture(scope="session")
def enhancer():
    return Enhancer(device="cpu")


@pytest.fixture
def bqe(capfd):
    """Runs a command in process. It must succeed, or else fail with one line that holds `fails`."""

    def run(*arguments, fails=None):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        out, error = capfd.readouterr()
        if fails is None:
            assert status == 0, out + error
            return out
        assert status != 0
        assert len(error.splitlines()) == 1, error
        assert fails in error
        return error

    return run

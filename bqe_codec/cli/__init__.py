"""The `bqe` command. Each subcommand imports what it needs when it runs, so that the light ones start at once."""

import signal
import sys
from contextlib import suppress

import typer

from bqe_codec.cli import coding, conformance, ctc, encoding, inspecting, measuring, models, setup
from bqe_codec.errors import describe
from bqe_codec.kernels.heap import tune_memory

_EXTRAS = {
    "trimesh": "train",
    "jinja2": "report",
    "matplotlib": "report",
    "distributed": "cluster",
    "dask_jobqueue": "cluster",
}

app = typer.Typer(
    help="Blind colour enhancement for G-PCC point cloud video.", add_completion=False, rich_markup_mode=None
)
for _command in (
    *(setup.demo, setup.doctor, setup.patch, setup.env),
    *(coding.decode, coding.enhance, encoding.encode, encoding.guide, inspecting.inspect),
    *(measuring.psnr, measuring.bdrate, ctc.ctc, ctc.report, ctc.verify, conformance.conformance),
    *(models.train, models.export),
):
    app.command()(_command)


def main(argv: list[str]) -> int:
    """Run one command. Any failure is one line on standard error."""
    try:
        return int(app(argv or ["--help"], prog_name="bqe", standalone_mode=False) or 0)
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except Exception as error:
        message = describe(error)
        if isinstance(error, ModuleNotFoundError) and error.name in _EXTRAS:
            message = (
                f"{error.name} is not installed: run `pip install '.[{_EXTRAS[error.name]}]'` in the bqe-codec checkout"
            )
        elif usage := getattr(error, "format_message", None):
            message = usage()
        print(f"bqe: {message}", file=sys.stderr)
        return int(getattr(error, "exit_code", 1))


def run() -> None:
    tune_memory()
    for number in (signal.SIGTERM, signal.SIGHUP):  # clean up as for Ctrl-C, unless told to carry on (nohup)
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    if status := main(sys.argv[1:]):
        with suppress(OSError):  # output that could not be written has been reported; Python would try again
            sys.stdout.close()
    sys.exit(status)

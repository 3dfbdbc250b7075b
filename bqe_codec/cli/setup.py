"""`demo`, `doctor`, `patch` and `env`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from bqe_codec.cli.encoding import Tools
from bqe_codec.cli.options import (
    AsJson,
    CodecPath,
    Delay,
    Device,
    KnownQp,
    Log,
    ModelName,
    RestorationModel,
    RestoreGeometry,
    Threads,
    components,
    show,
)
from bqe_codec.errors import BqeError


def demo(
    out: Annotated[Path, Option("-o", "--output", metavar="PNG")] = Path("bqe-demo.png"),
    model: ModelName = "default",
    device: Device = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Enhance a bundled synthetic clip through the plugin, and draw it before and after."""
    from bqe_codec.cli.demo import run_demo
    from bqe_codec.plugin.environment import FilterSettings

    figures = run_demo(FilterSettings(model, device, threads), out)
    lines = [f"A synthetic clip of {figures['frames']} frames, coded by TMC13 v28 at QP {figures['qp']}:"]
    lines += [
        f"{name:9}{components(figures[name], form, ' dB')}"
        for name, form in (("decoded", "6.2f"), ("enhanced", "6.2f"), ("gain", "+6.2f"))
    ]
    show(figures, "\n".join([*lines, f"picture: {out}"]), as_json)


def doctor(
    codec: CodecPath = None,
    model: ModelName = "default",
    device: Device = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Check Python, the plugin, the device, the models and the codec, and say how to mend each."""
    from bqe_codec.cli.doctor import examine
    from bqe_codec.plugin.environment import FilterSettings

    findings = list(examine(codec, FilterSettings(model, device, threads)))
    text = "\n".join(f"{'ok' if finding.ok else 'FAIL':5}{finding.subject:11}{finding.detail}" for finding in findings)
    show([vars(finding) for finding in findings], text, as_json)
    if failed := [finding.subject for finding in findings if not finding.ok]:
        sys.stdout.flush()
        raise BqeError(f"to be mended: {', '.join(failed)}")


def patch(
    checkout: Path,
    check: Annotated[bool, Option("--check", help="Change nothing; say what would change.")] = False,
    undo: Annotated[bool, Option("--undo", help="Take the hook out again.")] = False,
) -> None:
    """Insert the hook into a TMC13 or GeS-TM checkout: all or nothing, and harmless to repeat."""
    from bqe_codec.hosts.patch import apply, changes

    files = changes(checkout, undo)
    names = ", ".join(path.name for path in files)
    if not files:
        print(f"{checkout}: {'not patched' if undo else 'already patched'}")
    elif check:
        print(f"{checkout}: {'patched; --undo' if undo else 'the hook fits; patching'} would change {names}")
    else:
        apply(files)
        print(f"{checkout}: changed {names}. Now build the codec by its own instructions.")


def env(
    mode: Annotated[str, Option(metavar="plain|in-loop", help="How a plain tmc3 call encodes.")] = "plain",
    tool: Tools = None,
    known_qp: KnownQp = True,
    delay: Delay = None,
    log: Log = None,
    restore_geometry: RestoreGeometry = False,
    restoration_model: RestorationModel = None,
    model: ModelName = "default",
    device: Device = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Print the variables with which a plain tmc3 call enhances: eval "$(bqe env)"."""
    from bqe_codec.inloop.settings import LOOP_VARIABLE, learning_variables
    from bqe_codec.plugin.environment import FilterSettings

    if mode not in ("plain", "in-loop"):
        raise BqeError(f"mode {mode!r} is not plain or in-loop; `bqe guide` adds guidance to a finished stream")
    if tool and mode != "in-loop":
        raise BqeError("tools are for in-loop mode")
    variables = FilterSettings(
        model,
        device,
        threads,
        known_qp,
        delay=delay,
        log=log,
        restore_geometry=restore_geometry,
        restoration_model=restoration_model,
    ).variables()
    variables |= learning_variables(tuple(tool or ())) if mode == "in-loop" else {LOOP_VARIABLE: ""}
    show(variables, "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()), as_json)

"""`inspect`."""

from pathlib import Path
from typing import Any

from bqe_codec.cli.options import AsJson, show

_BITS = ("total", "geometry", "colour", "side")


def _mode(found: dict[str, Any]) -> str:
    guided = f"guided, for model {found['model'] or 'file'} with id {found['model_id']}; " if found["model_id"] else ""
    if found["mode"] == "in-loop":
        return f"in-loop, with the tools {' and '.join(found['tools'])}; {guided}only a patched decoder plays it"
    if guided:
        return f"{guided}a stock decoder plays it too"
    return "plain: BQE added nothing, so any guided or in-loop encoding fell back to plain; any model can enhance it"


def _row(frame: dict[str, Any]) -> str:
    qps = ",".join(dict.fromkeys(f"{frame['base_qp']}+offset" if qp is None else str(qp) for qp in frame["qps"]))
    bits = "".join(f"{frame[f'{kind}_bits']:>10}" for kind in _BITS)
    units = ", ".join(name if count == 1 else f"{count} {name}" for name, count in frame["units"].items())
    return f"{frame['frame']:>5}{frame['points']:>10}{bits}{qps or '-':>10}  {'; '.join([units, *frame['side']])}"


def inspect(stream: Path, as_json: AsJson = False) -> None:
    """Show a stream's mode and model, and each frame's bits, QPs, units and side information. Needs no codec."""
    from bqe_codec.hosts import inspection

    found = inspection.inspect(stream)
    lines = [f"mode: {_mode(found)}", f"frame{'points':>10}{''.join(f'{kind:>10}' for kind in _BITS)}{'QP':>10}  units"]
    lines += map(_row, found["frames"])
    lines.append(
        f"{'all':>5}{found['points']:>10}" + "".join(f"{found[f'{kind}_bits']:>10}" for kind in _BITS) + " bits"
    )
    show(found, "\n".join(lines), as_json)

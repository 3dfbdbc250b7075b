"""`bqe conformance`: every check on every case."""

import functools
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bqe_codec.conformance.cases import Case
from bqe_codec.conformance.checks import CHECKS, CaseRun, NotApplicableError
from bqe_codec.errors import BqeError
from bqe_codec.hosts.binary import Codec
from bqe_codec.hosts.conditions import condition, offered
from bqe_codec.hosts.in_loop_mode import available_tools
from bqe_codec.hosts.modes import Encoding
from bqe_codec.plugin.environment import FilterSettings
from bqe_codec.postfilter.enhancer import Enhancer
from bqe_codec.progress import progress


@dataclass(frozen=True)
class Outcome:
    case: str
    check: str
    status: str  # pass, fail or n/a
    detail: str = ""


class Suite:
    def __init__(self, codec: Codec, stock: Codec | None, settings: FilterSettings, plugin: Path | None = None) -> None:
        codec.require_hook()
        if stock and (stock.hook is not None or stock.family != codec.family):
            raise BqeError(f"{stock.path}: is not an unpatched {codec.name}")
        self._codec, self._stock, self._settings = codec, stock, replace(settings, plugin=plugin)
        self._settings.variables()
        self._enhancer = functools.cache(
            lambda delay, restores: Enhancer(
                settings.model, settings.device, settings.threads, delay=delay, restore_geometry=restores
            )
        )

    def _outcomes(self, case: Case, folder: Path) -> Iterator[Outcome]:
        own = case.hosts.get(self._codec.family, {})
        if case.mode == "in-loop" and self._codec.family == "tmc13" and not self._codec.predicts:
            own = "this TMC13 has no inter prediction of RAHT colour"
        if isinstance(own, str):
            yield from (Outcome(case.name, check.__name__, "n/a", own) for check in CHECKS)
            return
        coding = condition(case.condition).with_options(offered({**case.options, **own}, self._codec))
        job = Encoding(
            self._codec, coding, case.qp, case.mode, self._settings, always_signal=True, attributes=case.attributes
        )
        if case.mode == "in-loop":
            job = replace(job, tools=available_tools(self._codec, job.checked_options()))
        run = CaseRun(case, job, self._stock, self._enhancer, folder)
        for check in CHECKS:
            try:
                check(run)
                yield Outcome(case.name, check.__name__, "pass")
            except (NotApplicableError, BqeError) as error:
                detail = str(error).replace(f"{folder}/", "")
                yield Outcome(case.name, check.__name__, "fail" if isinstance(error, BqeError) else "n/a", detail)

    def run(self, cases: list[Case]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        with progress("cases", len(cases)) as report:
            for index, case in enumerate(cases):
                with tempfile.TemporaryDirectory(prefix="bqe-") as folder:
                    outcomes += self._outcomes(case, Path(folder))
                report(index + 1)
        return outcomes

"""Conformance outcomes as a text table and as JUnit XML."""

from collections import Counter
from itertools import groupby
from xml.etree import ElementTree

from bqe_codec.conformance.suite import Outcome


def text(outcomes: list[Outcome]) -> str:
    lines = [f"{'case':18}" + "".join(f"{check:9}" for check in dict.fromkeys(outcome.check for outcome in outcomes))]
    for case, row in groupby(outcomes, lambda outcome: outcome.case):
        lines.append(f"{case:18}" + "".join(f"{'FAIL' if o.status == 'fail' else o.status:9}" for o in row))
    lines += ["", *dict.fromkeys(f"n/a: {o.detail}" for o in outcomes if o.status == "n/a")]
    lines += [f"FAIL {o.case}, {o.check}: {o.detail}" for o in outcomes if o.status == "fail"]
    counts = Counter(outcome.status for outcome in outcomes)
    lines.append(f"{counts['pass']} passed, {counts['fail']} failed, {counts['n/a']} not applicable")
    return "\n".join(line.rstrip() for line in lines)


def junit(outcomes: list[Outcome]) -> bytes:
    counts = Counter(outcome.status for outcome in outcomes)
    totals = {"tests": len(outcomes), "failures": counts["fail"], "skipped": counts["n/a"], "errors": 0}
    suite = ElementTree.Element(
        "testsuite", {name: str(count) for name, count in totals.items()}, name="bqe conformance"
    )
    for outcome in outcomes:
        case = ElementTree.SubElement(suite, "testcase", classname=outcome.case, name=outcome.check)
        if outcome.status != "pass":
            ElementTree.SubElement(case, "failure" if outcome.status == "fail" else "skipped", message=outcome.detail)
    content: bytes = ElementTree.tostring(suite, "utf-8", xml_declaration=True)
    return content

"""The results, as a table and as JUnit XML."""

import re
from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree

from toolloop.dev.ask import printable
from toolloop.dev.evals.trials import Trial

# Each case's trials, by its name.
type Results = dict[str, list[Trial]]

# The name comes last, where wide characters cannot push a column out of line.
_ROW = "{:<4} {:>7} {:>5} {:>10} {:>10} {:>8}  {}"
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def table(results: Results) -> str:
    lines = [_ROW.format("", "passed", "rate", "tokens in", "tokens out", "seconds", "case")]
    lines += [_row(name, trials) for name, trials in results.items()]
    lines.append(_row("in all", _all(results)))
    for name, trials in results.items():
        if reasons := list(_reasons(trials)):
            lines += ["", name, *(f"  {reason}" for reason in reasons)]
    if models := _models(results):
        lines += ["", f"Model: {models}"]
    return printable("\n".join(lines))


def junit(suite_name: str, results: Results) -> bytes:
    """One test for each case, which fails if any of its trials did."""
    failed = sum(_passed(trials) < len(trials) for trials in results.values())
    totals = {"tests": str(len(results)), "failures": str(failed), "errors": "0", "time": _seconds(_all(results))}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name=suite_name)
    ElementTree.SubElement(
        ElementTree.SubElement(suite, "properties"), "property", name="model", value=_models(results)
    )
    for name, trials in results.items():
        test = ElementTree.SubElement(suite, "testcase", classname=suite_name, name=name, time=_seconds(trials))
        if reasons := list(_reasons(trials)):
            message = f"{_passed(trials)} of {len(trials)} passed: {reasons[0]}"
            ElementTree.SubElement(test, "failure", message=message).text = "\n".join(reasons)
    ElementTree.indent(root)
    # ElementTree writes characters that XML forbids as they are.
    text = _NOT_XML.sub("\ufffd", printable(ElementTree.tostring(root, "unicode")))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'.encode()


def _row(name: str, trials: list[Trial]) -> str:
    passed, count = _passed(trials), len(trials)
    tokens = sum(trial.input_tokens for trial in trials), sum(trial.output_tokens for trial in trials)
    # Rounded down, so that 100% means all.
    rate = f"{100 * passed // count}%"
    return _ROW.format("ok" if passed == count else "FAIL", f"{passed}/{count}", rate, *tokens, _seconds(trials), name)


def _reasons(trials: list[Trial]) -> Iterator[str]:
    for reason, times in Counter(reason for trial in trials for reason in trial.failures).items():
        # On one line, so that nothing a model wrote can pass for a row.
        yield " ".join(reason.splitlines()) + (f" ({times} times)" if times > 1 else "")


def _all(results: Results) -> list[Trial]:
    return [trial for trials in results.values() for trial in trials]


def _passed(trials: list[Trial]) -> int:
    return sum(not trial.failures for trial in trials)


def _seconds(trials: list[Trial]) -> str:
    return f"{sum(trial.seconds for trial in trials):.1f}"


def _models(results: Results) -> str:
    return ", ".join(sorted({trial.model for trial in _all(results)} - {""}))

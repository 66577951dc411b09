"""A pytest plugin that appends each outcome to the file $OUTCOMES, as a line of JSON."""

from __future__ import annotations

import json
import os
from typing import Any

# Taken away, so that a pytest which a test starts records nothing. Nor do xdist's workers.
RECORD = os.environ.pop("OUTCOMES", None)
# Tests may replace `open`.
DESCRIPTOR = os.open(RECORD, os.O_WRONLY | os.O_APPEND) if RECORD else None


def record(name: str, outcome: str) -> None:
    if DESCRIPTOR is not None:
        os.write(DESCRIPTOR, json.dumps({"name": name, "outcome": outcome}).encode() + b"\n")


def pytest_collectreport(report: Any) -> None:
    if report.failed:
        record("" if report.nodeid == "." else report.nodeid, "unbuilt")
    elif report.skipped:
        record(report.nodeid, "skipped")


def pytest_runtest_logreport(report: Any) -> None:
    is_subtest = hasattr(report, "context")
    if report.failed or (not is_subtest and (report.skipped or report.when == "call")):
        record(report.nodeid, report.outcome)

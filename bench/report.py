"""Times `report` on 10,000 runs and `view` on a run of 600 turns. docs/results.md has the method."""

from __future__ import annotations

import argparse
import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from endpoint import Endpoint
from harness import MIB, Bench, controlled, printing, size_of
from measure import measure

TASKS, REPEATS, TRIES = 500, 5, 5
PARSE_JOURNALS = """
import json, pathlib
for journal in pathlib.Path("runs").rglob("journal.jsonl"):
    for line in journal.open("rb"):
        json.loads(line)
"""
UNTIL_DRAWN = "requestAnimationFrame(() => setTimeout(() => arguments[0](performance.now())))"


def multiply(demo: Path, panel: Path) -> None:
    """Copies the demo's runs, under other names, to many tasks and more repeats."""
    plan = json.loads((demo / "plan.json").read_text())
    tasks = []
    for number in range(TASKS):
        task, case = plan["tasks"][number % len(plan["tasks"])], f"task{number}"
        tasks.append({**task, "case_id": case})
        for method in (demo / "runs/type3" / task["case_id"].replace("/", "+")).iterdir():
            for repeat in range(REPEATS):
                source = (
                    method
                    / str((number + repeat) % len(plan["runs"][0]["repeats"]))
                    / "journal.jsonl"
                )
                first, rest = source.read_text().split("\n", 1)
                opening = json.loads(first)
                opening["run"].update(case_id=case, repeat_id=repeat)
                copy = panel / "runs/type3" / case / method.name / str(repeat) / "journal.jsonl"
                copy.parent.mkdir(parents=True)
                copy.write_text(f"{json.dumps(opening)}\n{rest}")
    plan["tasks"] = tasks
    plan["runs"][0].update(
        tasks=[f"type3/{task['case_id']}" for task in tasks], repeats=list(range(REPEATS))
    )
    (panel / "plan.json").write_text(json.dumps(plan))


def many_runs(binary: Path, scratch: Path) -> None:
    panel = scratch / "panel"
    measure([binary, "demo", "-o", "race"], scratch, {})
    # The demo is a race. A fixed panel on its four programs has a run for each task, method and repeat.
    controllers = [
        f"--controller={name}" for name in ["none", "fixed", "sim/trusting", "sim/skeptical"]
    ]
    fixed = [
        "run",
        "race/tasks",
        "--worker=sim/worker",
        *controllers,
        "--sandbox=host",
        "-o",
        "demo",
    ]
    measure([binary, *fixed], scratch, {})
    multiply(scratch / "demo", panel)
    times: dict[str, list[float]] = {"json": [], "html": [], "peer": []}
    for _ in range(TRIES):
        for kind in ["json", "html"]:
            usage = measure([binary, "report", panel, "-o", f"report.{kind}"], scratch, {})
            times[kind].append(usage.wall)
        times["peer"].append(measure([sys.executable, "-c", PARSE_JOURNALS], panel, {}).wall)
    runs = json.loads((scratch / "report.json").read_text())["records"]
    assert runs == 10_000
    as_json, as_html, peer = map(statistics.median, times.values())
    print(
        f"report on {runs} runs, {size_of(panel) / MIB:.0f} MiB of journals:"
        f" {as_json:.2f} s as JSON, {as_html:.2f} s as HTML, in {usage.mib:.0f} MiB\n"
        f"Python only parsing them: {peer:.2f} s; ratio {as_json / peer:.2f}"
    )


@contextlib.contextmanager
def serving(command: list[str], address_pattern: str) -> Iterator[str]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            found = (re.search(address_pattern, line.decode()) for line in process.stdout or [])
            yield f"http://127.0.0.1:{next(filter(None, found))[1]}"
        finally:
            process.terminate()


def webdriver(url: str, body: object, method: str = "POST") -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)["value"]


def long_run(binary: Path, scratch: Path) -> None:
    bench = Bench(binary, scratch)
    folder, script = bench.folder(), controlled(60, 10, printing(2048), "Some reasoning. " * 30)
    bench.run(Endpoint(script), folder, "--controller bench/boss -k 1 --max-turns 601")
    (journal,) = folder.rglob("journal.jsonl")
    as_text = scratch / "journal.txt"
    as_text.write_bytes(journal.read_bytes())
    flags = ["--headless", "--no-sandbox", "--window-size=1280,900", "--no-proxy-server"]
    wanted = {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}
    view = [str(binary), "view", str(folder / "out"), "--port", "0"]
    viewing = serving(view, r":(\d+/[^/\s]+)/")
    driving = serving(["chromedriver", "--port=0"], r"successfully on port (\d+)")
    with viewing as viewer, driving as driver:
        opened = webdriver(f"{driver}/session", {"capabilities": wanted})
        session = f"{driver}/session/{opened['sessionId']}"

        def seconds_to_draw(url: str) -> float:
            for address in ["about:blank", url]:
                webdriver(f"{session}/url", {"url": address})
            drawn = webdriver(f"{session}/execute/async", {"script": UNTIL_DRAWN, "args": []})
            return float(drawn) / 1000

        try:
            page = f"{viewer}/run/{journal.parent.relative_to(folder / 'out/runs')}"
            pairs = [list(map(seconds_to_draw, [as_text.as_uri(), page])) for _ in range(TRIES)]
            count = {"script": "return document.querySelectorAll('.turn').length", "args": []}
            assert webdriver(f"{session}/execute/sync", count) == 600
        finally:
            webdriver(session, {}, "DELETE")
    peer, ours = map(statistics.median, zip(*pairs))
    print(
        f"view of 600 turns in 60 cycles: drawn after {ours:.2f} s"
        f" (at most {max(pair[1] for pair in pairs):.2f} s)\n"
        f"its {as_text.stat().st_size / MIB:.1f} MiB journal as plain text: {peer:.2f} s;"
        f" ratio {ours / peer:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of looparena")
    binary = parser.parse_args().binary.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        long_run(binary, Path(scratch))
        many_runs(binary, Path(scratch))


if __name__ == "__main__":
    main()

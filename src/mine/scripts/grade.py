"""Grades a mined task: puts its tests in place of the workspace's, runs them, and writes a reward.

Every test that plan.json lists must pass. One that is missing or skipped has failed.
Mining also runs the workspace's own tests (--own-tests), and repeats a run N times (--again N).
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

TESTS = Path(__file__).resolve().parent.parent
LOGS = Path("/logs/verifier")
# Not the Worker's, so that nothing which it built is taken for fresh.
SCRATCH = Path("/tmp/grading")
OUTPUT = SCRATCH / "output"
SHOWN_BYTES = 20_000

# Mining can miss a test that is flaky only now and then, or on a busy machine. So one that passed
# before the change, and fails now, counts by the first outcome that it has this many times.
DECIDING_RUNS = 3

RUST_TEST_ITEM = re.compile(
    rb"(?m)^(?P<indent>[ \t]*)#\[(?P<condition>cfg\((?:all\(|not\()?test\b|(?:\w+::)*test\b).*?\]"
    rb"(?=\s*(?:#\[.*\]\s*|//.*\s*)*(?P<head>[^\n=({;]*))"
)
RUST_TARGET = 'echo; echo "@@target $CARGO_PKG_NAME/${0##*/}"'
RUST_TESTS = 'RUSTC_BOOTSTRAP=1 exec "$0" -Zunstable-options --format json'


class Results:
    def __init__(self) -> None:
        self.outcomes: dict[str, str] = {}
        # The starts of the names of tests that could not be built or loaded.
        self.unbuilt: list[str] = []
        # The same for tests that a crash may have kept from running.
        self.cut_short: list[str] = []
        self.log = ""

    def add(self, name: str, outcome: str) -> None:
        """Of several outcomes under one name, the worst counts."""
        name = name.encode(errors="replace").decode()
        order = ["passed", "skipped", "failed"]
        self.outcomes[name] = max(outcome, self.outcomes.get(name, outcome), key=order.index)


def files_under(root: Path, passed_over: str = "$^") -> Iterator[Path]:
    """Files and links, relative to the root."""
    for folder, folders, files in os.walk(root):
        here = Path(folder).relative_to(root)
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        folders[:] = [
            name for name in folders if not re.search(passed_over, f"{(here / name).as_posix()}/")
        ]
        yield from (here / name for name in files + links)


def make_way(path: Path) -> None:
    for folder in reversed(path.parents):
        if folder.is_symlink() or folder.is_file():
            folder.unlink()
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def rewrite(path: Path, content: bytes) -> None:
    path.unlink()
    path.write_bytes(content)


def place_of(item: re.Match[bytes]) -> tuple[bytes, ...]:
    """An item's condition, its head, and the line that opens the block around it."""
    outer = re.compile(rb"(?m)^[ \t]{0,%d}[a-z][^\n{]*" % max(len(item["indent"]) - 1, 0))
    owners = outer.findall(item.string, 0, item.start())[-1:] if item["indent"] else []
    return tuple(part.strip() for part in [item["condition"], item["head"], *owners])


def without_own_tests(text: bytes, start: bytes) -> bytes:
    """Builds the Worker's Rust as if no test were run, but for the nested items that `start` has."""
    known = {place_of(item): item for item in RUST_TEST_ITEM.finditer(start)}

    def replace(item: re.Match[bytes]) -> bytes:
        is_negated = b"not(" in item["condition"]
        as_in_a_build = item["indent"] + (b"#[cfg(all())]" if is_negated else b"#[cfg(any())]")
        old = known.get(place_of(item)) if known else None
        if old is None:
            return as_in_a_build
        is_module = re.match(rb"(pub\S* )?mod ", item["head"]) and not is_negated
        until_end = re.compile(rb"(?ms).*?^" + old["indent"] + rb"(\S[^\n]*)?[};][ \t\r]*$")
        block = until_end.match(start, old.start())
        if block and (is_module or not item["condition"].startswith(b"cfg")):
            return block[0] + b"\n" + as_in_a_build
        return item[0]

    return RUST_TEST_ITEM.sub(replace, text)


def remove_stand_ins(own_names: list[str]) -> None:
    """Removes the Worker's modules and metadata that Python would load by itself, or for a library."""
    import pkgutil

    dependencies = Path(os.environ["DEPENDENCIES"])
    folders = [*sys.path, *map(str, dependencies.glob("lib/*/site-packages"))]
    names = {module.name for module in pkgutil.iter_modules(folders)}
    names = (names | {"sitecustomize", "usercustomize"}).difference(own_names)
    for root in json.loads((dependencies / "roots.json").read_bytes()):
        for path in list(Path(root).glob("*")):
            is_module = path.suffix in (".py", ".pyc", ".so") or any(path.glob("__init__.*"))
            is_metadata = path.suffix.lower() in (".egg-info", ".dist-info")
            if is_metadata or (is_module and path.name.split(".")[0] in names):
                make_way(path)


def restore_scripts(scripts: Any) -> None:
    path = Path("package.json")
    with contextlib.suppress(OSError, ValueError, TypeError):
        manifest = json.loads(path.read_bytes())
        if manifest != {**manifest, "scripts": scripts}:
            rewrite(path, json.dumps({**manifest, "scripts": scripts}, indent=2).encode())


def is_test(path: Path, plan: dict[str, Any]) -> bool:
    is_in_product = any(Path(it) in (path, *path.parents) for it in plan["product_modules"])
    return bool(re.search(plan["test_names" if is_in_product else "test_paths"], path.as_posix()))


def put_tests_in_place(plan: dict[str, Any]) -> None:
    if plan["module_names"] is not None:
        remove_stand_ins(plan["module_names"])
    if plan["package_scripts"] is not None:
        restore_scripts(plan["package_scripts"])
    for path in list(files_under(Path(), plan["foreign_folders"])):
        if is_test(path, plan) or "__pycache__" in path.parts:
            path.unlink()
        elif plan["has_inline_tests"] and path.suffix == ".rs" and path.is_file():
            nested = TESTS / "visible/nested" / path
            start = nested.read_bytes() if nested.is_file() else b""
            rewrite(path, without_own_tests(path.read_bytes(), start))
    for side in (TESTS / "visible", TESTS / "hidden"):
        for path in files_under(side / "files"):
            make_way(path)
            shutil.copy(side / "files" / path, path)
        for path in files_under(side / "inline"):
            if path.is_file():
                rewrite(path, path.read_bytes() + b"\n" + (side / "inline" / path).read_bytes())
    links = os.fsdecode((TESTS / "links").read_bytes()).split("\0")
    for link, target in zip(links[::2], links[1::2]):
        make_way(Path(link))
        os.symlink(target, link)
    for addition in plan["manifest_additions"]:
        path = Path(addition["path"])
        if path.is_file() and not re.search(addition["unless"].encode(), path.read_bytes()):
            rewrite(path, path.read_bytes() + b"\n" + addition["text"].encode())


def run(command: list[str], **variables: str) -> tuple[int, str]:
    # A pipe would stay open for as long as anything lives that a test has left running.
    with OUTPUT.open("wb") as output:
        status = subprocess.call(
            command,
            env={**os.environ, "BUILD_CACHE": str(SCRATCH / "build"), **variables},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    return status, OUTPUT.read_bytes().decode(errors="replace")


def events_in(text: str, start: str) -> Iterator[dict[str, Any]]:
    """A test's own output may stand before an event, on the same line."""
    for found in re.finditer(f"{start}.*", text):
        try:
            yield json.JSONDecoder().raw_decode(found[0])[0]
        except ValueError:
            continue


def run_pytest(arguments: list[str], results: Results) -> None:
    if Path(os.environ["DEPENDENCIES"], "has-extensions").exists():
        results.log = run(["python", "setup.py", "build_ext", "--inplace", "--force"])[1]
    record = SCRATCH / "outcomes.jsonl"
    record.write_text("")
    # The workspace comes first on Python's path.
    for namesake in list(Path().glob("record_outcomes*")):
        make_way(namesake)
    settings = "--rootdir=. --continue-on-collection-errors --maxfail=0 --color=no --tb=short"
    plugins = "-p record_outcomes -p no:cacheprovider -p no:randomly"
    status, output = run(
        ["python", "-m", "pytest", *plugins.split(), *settings.split(), *arguments],
        PYTHONPATH=str(TESTS / "visible"),
        PYTHONHASHSEED="0",
        OUTCOMES=str(record),
    )
    results.log += output
    for event in events_in(record.read_text(), '{"name"'):
        if event["outcome"] == "unbuilt":
            results.unbuilt.append(event["name"])
        else:
            results.add(event["name"], event["outcome"])
    if status not in (0, 1, 5) or (status == 1 and not results.outcomes and not results.unbuilt):
        (results.cut_short if results.outcomes else results.unbuilt).append("")


def run_go(arguments: list[str], results: Results) -> None:
    status, output = run(["go", "test", "-json", "-vet=off", "-count=1", *arguments])
    lines = [line + "\n" for line in output.splitlines() if not line.startswith("{")]
    packages_run = set()
    for event in events_in(output, '(?m)^{"'):
        package, name, action = event.get("Package"), event.get("Test"), event.get("Action")
        if not re.match(r"\s*(=== |--- PASS)", event.get("Output", "")):
            lines.append(event.get("Output", ""))
        if name:
            packages_run.add(package)
        # A subtest's name is often made of its data, and its failure is its test's anyway.
        if name and "/" not in name and action in ("pass", "fail", "skip"):
            outcome = {"pass": "passed", "fail": "failed", "skip": "skipped"}[action]
            results.add(f"{package}::{name}", outcome)
        elif not name and action == "fail":
            kind = results.cut_short if package in packages_run else results.unbuilt
            kind.append(f"{package}::")
    results.log = "".join(lines)
    # Before Go 1.24, a failed build is no event.
    for package in re.findall(r"FAIL\s+(\S+) \[(?:build|setup) failed\]", results.log):
        results.unbuilt.append(f"{package}::")
    if status != 0 and not results.outcomes and not results.unbuilt:
        results.unbuilt.append("")


def run_cargo(arguments: list[str], results: Results) -> None:
    runner = json.dumps(["bash", "-c", f"{RUST_TARGET}; {RUST_TESTS}"])
    config = f"target.'cfg(all())'.runner={runner}"
    status, output = run(
        ["cargo", "test", "--tests", "--no-fail-fast", "--config", config, *arguments]
    )
    results.log, *targets = output.split("\n@@target ")
    for text in targets:
        target = text.split("\n")[0].rsplit("-", 1)[0]
        has_ended = False
        for event in events_in(text, '{ "type": '):
            outcome = {"ok": "passed", "failed": "failed", "ignored": "skipped"}.get(event["event"])
            if outcome and event["type"] == "test":
                results.add(f"{target}::{event['name']}", outcome)
                results.log += event.get("stdout", "")
            has_ended |= bool(outcome) and event["type"] == "suite"
        if not has_ended:
            results.cut_short.append(f"{target}::")
            results.log += text[-2000:]
    if status != 0 and not targets:
        results.unbuilt.append("")


def xml_files() -> set[tuple[Path, int]]:
    paths = files_under(Path(), r"(^|/)(node_modules|\.git)/$")
    return {(path, path.lstat().st_ctime_ns) for path in paths if path.suffix == ".xml"}


def run_command(arguments: list[str], results: Results) -> None:
    """The report is in $JUNIT_XML, or else in any file that the command writes, or in its output."""
    from xml.etree import ElementTree

    named = SCRATCH / "junit.xml"
    named.unlink(missing_ok=True)
    earlier = xml_files()
    variables = {"JUNIT_XML": str(named)}
    # Only a Python project has settings. A pytest that the command runs takes them, and not the Worker's.
    for settings in files_under(TESTS / "visible/settings"):
        variables["PYTEST_ADDOPTS"] = f"-c {shlex.quote(str(settings.resolve()))}"
    status, results.log = run(["bash", "-c", *arguments], **variables)
    written = [named] if named.exists() else sorted(path for path, _ in xml_files() - earlier)
    reports = [path.read_bytes() for path in written if path.is_file()]
    printed = re.search(r"(?s)<testsuite.*</testsuites?>", results.log)
    for report in reports + ([printed[0].encode()] if printed else []):
        try:
            cases = ElementTree.fromstring(report.lstrip()).iter("testcase")
        except ElementTree.ParseError as error:
            results.log += f"\nA report is not XML: {error}\n"
            continue
        for case in cases:
            tags = {child.tag for child in case}
            outcome = "skipped" if "skipped" in tags else "passed"
            name = f"{case.get('classname', '')}::{case.get('name', '')}"
            results.add(name, "failed" if tags & {"failure", "error"} else outcome)
    if not results.outcomes:
        results.log += (
            "\nThe command left no JUnit XML with a test in it. Write it to $JUNIT_XML.\n"
        )
    if status != 0:
        (results.cut_short if results.outcomes else results.unbuilt).append("")


def remove_leftovers(plan: dict[str, Any]) -> None:
    """Removes what an earlier run has added to the workspace, which could make the next one fail."""
    paths = []
    for folder, folders, files in os.walk("."):
        kept = f"{plan['foreign_folders']}|(^|/)__pycache__/$"
        folders[:] = [it for it in folders if not re.search(kept, f"{Path(folder, it)}/")]
        paths += [os.path.join(folder, name) for name in folders + files]
    listing = SCRATCH / "paths.json"
    if not listing.exists():
        listing.write_text(json.dumps(paths))
    for path in sorted(set(paths).difference(json.loads(listing.read_text())), reverse=True):
        make_way(Path(path))


def run_tests(plan: dict[str, Any]) -> Results:
    remove_leftovers(plan)
    runners = {"pytest": run_pytest, "go": run_go, "cargo": run_cargo, "command": run_command}
    results = Results()
    runners[plan["runner"]](plan["arguments"], results)
    return results


def failed_among(names: list[str], results: Results) -> list[str]:
    return [name for name in names if results.outcomes.get(name) != "passed"]


def rerun_regressions(plan: dict[str, Any], results: Results) -> None:
    failures = dict.fromkeys(failed_among(plan["pass_to_pass"], results), 1)
    runs = 1
    while failures and runs - max(failures.values()) < DECIDING_RUNS:
        for name in failed_among(list(failures), run_tests(plan)):
            failures[name] += 1
        runs += 1
        if max(failures.values()) == DECIDING_RUNS:
            break
    # Once one has failed, the others count only for partial credit, so the runs so far decide them.
    for name in [name for name, count in failures.items() if 2 * count < runs]:
        results.outcomes[name] = "passed"
        results.log += f"\npassed when run again: {name}"


def run_and_record(plan: dict[str, Any]) -> Results:
    """Mining reads the record, which has a line for each run."""
    started = time.monotonic()
    cpu_before = sum(os.times()[2:4])
    results = run_tests(plan)
    summary = {
        "outcomes": results.outcomes,
        "unbuilt": results.unbuilt,
        "cut_short": results.cut_short,
        "seconds": time.monotonic() - started,
        "cpu_seconds": sum(os.times()[2:4]) - cpu_before,
    }
    with contextlib.suppress(OSError), (LOGS / "runs.jsonl").open("a") as record:
        record.write(json.dumps(summary) + "\n")
    return results


def main() -> None:
    plan = json.loads((TESTS / "plan.json").read_bytes())
    if "--again" in sys.argv:
        SCRATCH.mkdir(exist_ok=True)
        for _ in range(int(sys.argv[-1])):
            run_and_record(plan)
        return
    subprocess.run(["rm", "-rf", str(SCRATCH)], check=True)
    if "--own-tests" not in sys.argv:
        put_tests_in_place(plan)
    for path in files_under(TESTS / "visible/settings"):
        make_way(path)
        shutil.copy(TESTS / "visible/settings" / path, path)
    subprocess.run(["bash", os.environ["DEPENDENCIES"] + "/attach.sh"], check=False)
    SCRATCH.mkdir(exist_ok=True)
    results = run_and_record(plan)
    if not failed_among(plan["fail_to_pass"], results):
        rerun_regressions(plan, results)
    required = plan["fail_to_pass"] + plan["pass_to_pass"]
    failed = failed_among(required, results)
    lines = [f"{results.outcomes.get(name, 'missing')}: {name}" for name in failed[:50]]
    if required:
        lines.append(f"{len(required) - len(failed)} of {len(required)} required tests pass")
    shown = "\n".join([results.log[-SHOWN_BYTES:], *lines, ""])
    sys.stdout.buffer.write(shown.encode(errors="replace"))
    # The code under test may have left either.
    subprocess.run(["rm", "-rf", LOGS / "reward.json", LOGS / "reward.txt"], check=True)
    share = 1 - len(failed) / len(required) if required else 0
    rewards = {"reward": int(bool(required) and not failed), "tests_passed": share}
    (LOGS / "reward.json").write_text(json.dumps(rewards))


if __name__ == "__main__":
    main()

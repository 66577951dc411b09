"""Measures what the harness itself costs, beside its peers. docs/performance.md has the method."""

from __future__ import annotations

import argparse
import itertools
import json
import math
import random
import resource
import shutil
import statistics
import sys
import tempfile
from datetime import datetime
from operator import attrgetter
from pathlib import Path
from typing import Any

from endpoint import Endpoint, Reply, Script
from measure import Command, Usage, measure, measure_together

HERE = Path(__file__).resolve().parent
MIB = 1 << 20
# As in src/util/open_files.rs.
FILES_FOR_A_RUN, FILES_FOR_THE_PROCESS = 20, 32
PEERS = ["mini-swe-agent", "Inspect AI"]
ADVANCE = {
    "action": "advance",
    "worker_instruction": {"goal": "Go on.", "completion_condition": "Done."},
}
REPORT_FIELDS = [
    "task_context_and_constraints",
    "work_history_and_current_state",
    "verification_and_evidence",
    "open_issues_and_uncertainty",
]


def printing(size: int) -> str:
    return f"head -c {size} /usr/share/common-licenses/GPL-3"


def shell_turns(turns: int, size: int, tool: str, last: Reply) -> Script:
    counter = itertools.count()
    turn = Reply(tool=tool, arguments={"command": printing(size)})
    return lambda _: turn if next(counter) < turns else last


def controlled(cycles: int, turns_a_cycle: int, command: str, prose: str = "") -> Script:
    """Tells the role and its turn from the request alone, so it serves many episodes at once."""

    def script(body: bytes) -> Reply:
        turn = body.count(b'"role":"assistant"')
        if b'"name":"round_report"' in body[:8000]:
            fields: dict[str, object] = dict.fromkeys(REPORT_FIELDS, f"{prose} [E1-E2]")
            return Reply(tool="round_report", arguments=fields)
        if b'"tools":' not in body[:1000]:
            decision = ADVANCE if turn + 1 < cycles else {"action": "stop"}
            return Reply(json.dumps({**decision, "rationale": prose}))
        if (turn + 1) % turns_a_cycle == 0:
            return Reply(f"Handing back. {prose}")
        return Reply(prose, "run_command", {"command": command})

    return script


def size_of(folder: Path, pattern: str = "*") -> int:
    return sum(file.stat().st_size for file in folder.rglob(pattern) if file.is_file())


def new_task(scratch: Path) -> Path:
    """A new folder, with a task that any workspace passes."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / "task/tests").mkdir(parents=True)
    (folder / "task/task.toml").write_text("")
    (folder / "task/instruction.md").write_text("Work.")
    test = 'echo 1 > "${LOOPARENA_LOGS:-/logs}/verifier/reward.txt"'
    (folder / "task/tests/test.sh").write_text(test)
    return folder


class Bench:
    def __init__(self, binary: Path, scratch: Path, earlier: Path | None = None) -> None:
        self.binary, self.scratch, self.earlier = binary, scratch, earlier

    def folder(self) -> Path:
        return new_task(self.scratch)

    def command(self, flags: str, output: str = "out") -> Command:
        words = f"run task --worker bench/worker --sandbox bwrap -o {output} {flags}".split()
        return [self.binary, *words]

    def run(self, endpoint: Endpoint, folder: Path, flags: str) -> Usage:
        return measure(self.command(flags), folder, {"BENCH_BASE_URL": endpoint.url})

    def one_episode(self, turns: int, size: int) -> tuple[Usage, int, int]:
        """The usage, the journal's size and the bytes sent."""
        script = shell_turns(turns, size, "run_command", Reply("Done."))
        endpoint, folder = Endpoint(script), self.folder()
        usage = self.run(endpoint, folder, f"-k 1 --max-turns {turns + 1}")
        assert endpoint.calls == turns + 1
        return usage, size_of(folder, "journal.jsonl"), endpoint.bytes

    def peer_episode(self, file: str, last: Reply) -> tuple[Usage, int]:
        """The usage and the log's size."""
        endpoint, folder = Endpoint(shell_turns(600, 2048, "bash", last)), self.folder()
        env = {"BENCH_BASE_URL": endpoint.url, "BENCH_API_KEY": "none"}
        env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        usage = measure([sys.executable, HERE / file], folder, env)
        assert endpoint.calls == 601
        return usage, size_of(folder / "out")

    def shells(self) -> Usage:
        loop = ["bash", "-c", 'for _ in $(seq 600); do bash -c "$0"; done', printing(2048)]
        return measure(loop, self.scratch, {})

    def floor(self) -> None:
        """600 shell turns of 2 KB each, beside the bare shells; the median of 9 rounds"""
        rounds = [(self.one_episode(600, 2048)[0], self.shells()) for _ in range(9)]
        ratios = sorted(ours.cpu / bare.cpu for ours, bare in rounds)
        print(
            f"{statistics.median(ours.cpu for ours, _ in rounds):.2f} CPU s,"
            f" {ratios[4]:.2f} times the bare shells ({ratios[0]:.2f} to {ratios[-1]:.2f});"
            f" {max(ours.mib for ours, _ in rounds):.1f} MiB,"
            f" of which {max(ours.data_mib for ours, _ in rounds):.1f} MiB is data"
        )

    def episode(self) -> None:
        """600 shell turns of 2 KB each, beside the peers; the median of 3 rounds, and the range"""
        submit = Reply(tool="submit", arguments={"answer": "Done."})
        end = Reply(
            tool="bash", arguments={"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}
        )
        # In rounds, since a shared machine's speed drifts from one minute to the next.
        rounds = [
            {
                "looparena": self.one_episode(600, 2048)[:2],
                "mini-swe-agent": self.peer_episode("peer_mini.py", end),
                "600 bare shells": (self.shells(), 0),
                "Inspect AI": self.peer_episode("peer_inspect.py", submit),
            }
            for _ in range(3)
        ]
        for name in rounds[0]:
            usage, log = sorted((rows[name] for rows in rounds), key=lambda row: row[0].cpu)[1]
            print(
                f"{name:16} {usage.cpu:6.2f} CPU s {usage.wall:6.2f} s"
                f" {usage.mib:4.0f} MiB, log {log / MIB:.1f} MiB"
            )
        for what, clock in [("CPU", attrgetter("cpu")), ("wall", attrgetter("wall"))]:
            worst, median, best = sorted(
                min(clock(rows[peer][0]) for peer in PEERS) / clock(rows["looparena"][0])
                for rows in rounds
            )
            print(
                f"1/{median:.1f} of the faster peer's {what} time (1/{worst:.1f} to 1/{best:.1f})"
            )

    def growth(self) -> None:
        """Ten times the turns, and ten times the output"""
        for turns, size in [(600, 2048), (6000, 2048), (600, 20480)]:
            usage, journal, sent = self.one_episode(turns, size)
            print(
                f"{turns:4} turns of {size:5} bytes: sent {sent / MIB:6.0f} MiB,"
                f" journal {journal / MIB:4.1f} MiB, {usage.cpu:5.2f} CPU s, {usage.wall:5.2f} s,"
                f" {usage.mib:.0f} MiB"
            )

    def crowd(self) -> None:
        """500 controlled episodes at once, at 1 s a call"""
        if not self.earlier:
            self.many_at_once(500, cycles=5, delay=1)
            return
        earlier = Bench(self.earlier, self.scratch)
        # Each goes first once, since memory that the machine has not used lately is slower to get.
        for bench in [earlier, self, self, earlier]:
            print("This build:   " if bench is self else "The earlier:  ", end="")
            bench.many_at_once(500, cycles=5, delay=1)

    def large_crowd(self) -> None:
        """5,000 controlled episodes at once, at 20 s a call"""
        self.many_at_once(5000, cycles=5, delay=20)

    def loading(self) -> None:
        """A dry run of 1,000 tasks, and of 10,000"""
        folder = self.folder()
        for count in [1000, 10_000]:
            for number in range(count):
                shutil.copytree(folder / "task", folder / f"{count}/task-{number}")
            words = f"run {count} --worker bench/worker --sandbox bwrap -o out --dry-run".split()
            usage = measure([self.binary, *words], folder, {"BENCH_BASE_URL": "http://127.0.0.1:9"})
            print(
                f"{count:5} tasks: {usage.cpu:.2f} CPU s, {usage.wall:.2f} s, {usage.mib:.0f} MiB"
            )

    def many_at_once(self, episodes: int, cycles: int, delay: int) -> None:
        turns = 10
        endpoint = Endpoint(controlled(cycles, turns, "printf '%2048d' 0"), delay)
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        processes = math.ceil(episodes / ((most_files - FILES_FOR_THE_PROCESS) // FILES_FOR_A_RUN))
        if processes > 1:
            print(f"In {processes} processes, since one may open only {most_files} files.")
        shares = [len(range(place, episodes, processes)) for place in range(processes)]
        commands = [
            self.command(f"--controller bench/boss -k {share} -n {share}", f"out-{place}")
            for place, share in enumerate(shares)
        ]
        usage = measure_together(commands, self.folder(), {"BENCH_BASE_URL": endpoint.url})
        calls = cycles * (turns + 2)
        ideal = calls * delay
        assert endpoint.calls == episodes * calls
        print(
            f"{usage.wall:.1f} s, {usage.wall / ideal:.2f} times the ideal {ideal} s;"
            f" {usage.cpu:.0f} CPU s; {usage.mib:.0f} MiB,"
            f" and {usage.machine_mib:.0f} MiB with the sandboxes and the endpoint"
        )

    def snapshot(self) -> None:
        """A control point in 50,000 files, one of them changed"""
        folder, dice = self.folder(), random.Random(0)
        start = folder / "task/environment"
        for number in range(50_000):
            file = start / f"{number // 2500}/{number // 50 % 50}/{number % 50}.txt"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(dice.randbytes(512).hex())
        change, cycles = "date +%N >> 0/0/0.txt", 9
        script, sizes = controlled(cycles, 2, change), []

        def noting_the_store(body: bytes) -> Reply:
            reply = script(body)
            if reply.tool == "round_report":
                sizes.append(size_of(folder / "out/snapshots"))
            return reply

        self.run(Endpoint(noting_the_store), folder, "--controller bench/boss -k 2 -n 1")
        journal = min(folder.rglob("journal.jsonl")).read_text().splitlines()
        events: list[dict[str, Any]] = [json.loads(line) for line in journal]
        times = [
            datetime.fromisoformat(event["at"][:19]).timestamp() + float(f"0{event['at'][19:-1]}")
            for event in events
        ]
        points = [at for at, event in enumerate(events) if event["event"] == "control_point"]
        seconds = [times[at] - times[at - 1] for at in points]
        added = statistics.median(sizes[at] - sizes[at - 1] for at in range(1, cycles))

        commit = "git add -A && git write-tree"
        measure(["sh", "-c", f"git init -q && {commit} && sleep 1 && {commit}"], start, {})
        git = [measure(["sh", "-c", f"{change}; {commit}"], start, {}).wall for _ in range(cycles)]
        print(
            f"{statistics.median(seconds):.3f} s (at most {max(seconds):.3f} s), storing {added:.0f} bytes;"
            f" `{commit}` takes {statistics.median(git):.3f} s\n"
            f"the first repeat stores {sizes[cycles - 1] / MIB:.1f} MiB,"
            f" and the second {(sizes[-1] - sizes[cycles - 1]) / MIB:.1f} MiB"
        )

    def start(self) -> None:
        """--help, the median of 9"""
        tools = Path(sys.executable).parent
        for program in [self.binary, tools / "inspect", tools / "mini"]:
            env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
            walls = [measure([program, "--help"], self.scratch, env).wall for _ in range(9)]
            print(f"{program.name:16} {statistics.median(walls) * 1000:6.1f} ms")


def main() -> None:
    # The endpoint holds a connection for each episode.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    names = ["floor", "episode", "growth", "crowd", "loading", "snapshot", "start"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of looparena")
    parser.add_argument("--only", nargs="+", choices=[*names, "large_crowd"], default=names)
    parser.add_argument("--earlier", type=Path, help="another build, for `crowd` to run beside it")
    arguments = parser.parse_args()
    earlier = arguments.earlier and arguments.earlier.resolve()
    # Beside the binary, since the temporary folder may be in memory, where a sync is free.
    with tempfile.TemporaryDirectory(dir=arguments.binary.resolve().parent) as scratch:
        bench = Bench(arguments.binary.resolve(), Path(scratch), earlier)
        for name in arguments.only:
            print(f"\n{name}: {getattr(bench, name).__doc__}", flush=True)
            getattr(bench, name)()


if __name__ == "__main__":
    main()

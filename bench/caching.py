"""The billed share of an episode's list cost, with a server for each provider's cache.

docs/performance.md has the method.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import caches
from endpoint import Reply
from harness import ADVANCE, REPORT_FIELDS, new_task

PROSE = "Some reasoning. " * 30
# The length of a cycle, in simulated seconds.
PACES = {"short": 120, "long": 600}
PRICES = """[models]
# Without its off-peak hours, so that the share does not go by the time of day.
"deepseek/deepseek-v4-pro" = { input = 1.32, cached_input = 0.044, output = 3.96 }
# The table has no price for it there, so it gets DashScope's.
"openrouter/qwen/qwen3.7-plus" = {input = 0.4, cached_input = 0.04, cache_write = 0.5, output = 1.6}
"""
CACHES: dict[str, Callable[[], caches.Cache]] = {
    "openai/gpt-5.5": lambda: caches.AnyPrefix(1024),
    "openai/gpt-5.6": lambda: caches.AtBreakpoints(1024),
    "openrouter/openai/gpt-5.6": lambda: caches.AtBreakpoints(1024),
    "anthropic/claude-sonnet-4-6": lambda: caches.AtMarkers(1024),
    "openrouter/anthropic/claude-sonnet-4.6": lambda: caches.AtMarkers(1024),
    "anthropic/claude-sonnet-5-5": lambda: caches.AtMarkers(512),
    "dashscope/qwen3.7-plus": lambda: caches.AtMessageEnds(caches.AnyPrefix(1024)),
    "openrouter/qwen/qwen3.7-plus": lambda: caches.AtMessageEnds(None),
    "gemini/gemini-3.8-flash": lambda: caches.AnyPrefix(4096),
    "deepseek/deepseek-v4-pro": caches.EndedOrShared,
    "zai/glm-5.2": lambda: caches.AnyPrefix(0),
}


def answer(path: str, reply: Reply, prompt: int, use: caches.Use, call: str) -> dict[str, Any]:
    """In the API that was called, and not as a stream."""
    arguments = json.dumps(reply.arguments)
    output = len(reply.text + arguments) // 4
    details: dict[str, Any] = {"cached_tokens": use.read, "cache_write_tokens": use.written}
    lifetimes = {"ephemeral_1h_input_tokens": use.written_long}
    if path.endswith("/messages"):
        content: list[Any] = [{"type": "text", "text": reply.text}]
        tool = {"type": "tool_use", "id": call, "name": reply.tool, "input": reply.arguments}
        usage = {
            "input_tokens": prompt - use.read - use.written,
            "cache_read_input_tokens": use.read,
            "cache_creation_input_tokens": use.written,
            "cache_creation": lifetimes,
            "output_tokens": output,
        }
        content += [tool] if reply.tool else []
        stop = "tool_use" if reply.tool else "end_turn"
        return {"type": "message", "content": content, "stop_reason": stop, "usage": usage}
    function = {"name": reply.tool, "arguments": arguments}
    if path.endswith("/responses"):
        items: list[Any] = [{"type": "message", "content": [{"text": reply.text}]}]
        items += [{"type": "function_call", "call_id": call, **function}] if reply.tool else []
        usage = {"input_tokens": prompt, "input_tokens_details": details, "output_tokens": output}
        return {"status": "completed", "output": items, "usage": usage}
    details |= {"cache_creation": lifetimes, "cache_type": "ephemeral"} if use.is_explicit else {}
    calls = [{"id": call, "type": "function", "function": function}] if reply.tool else []
    message = {"role": "assistant", "content": reply.text, "tool_calls": calls}
    choice = {"message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": prompt, "prompt_tokens_details": details, "completion_tokens": output}
    return {"choices": [choice], "usage": usage}


@dataclass
class Provider:
    """Plays all three roles of one episode, on a simulated clock."""

    cache: caches.Cache
    cycles: int
    turns_a_cycle: int
    cycle_seconds: int
    turns: int = 0
    decisions: int = 0
    has_paused: bool = False

    def now(self) -> float:
        return self.turns * self.cycle_seconds / self.turns_a_cycle

    def reply(self, tools: str) -> Reply:
        if "round_report" in tools:
            fields: dict[str, object] = dict.fromkeys(REPORT_FIELDS, f"{PROSE} [E1-E2]")
            return Reply(tool="round_report", arguments=fields)
        if "run_command" not in tools:
            self.decisions += 1
            decision = ADVANCE if self.decisions < self.cycles else {"action": "stop"}
            return Reply(json.dumps({**decision, "rationale": PROSE}))
        self.turns += 1
        if self.turns % self.turns_a_cycle == 0:
            return Reply(f"Handing back. {PROSE}")
        return Reply(PROSE, "run_command", {"command": "printf '%02048d' 0"})

    def respond(self, path: str, request: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        tools = json.dumps(request.get("tools"))
        if "round_report" in tools and not self.has_paused:
            self.has_paused = True
            return 401, {"error": {"message": "invalid api key"}}
        blocks = caches.blocks_of(request)
        try:
            use = self.cache.use(blocks, self.now())
        except caches.RefusedError as refusal:
            return 400, {"error": {"message": str(refusal)}}
        prompt = sum(len(block.text) for block in blocks) // 4
        return 200, answer(path, self.reply(tools), prompt, use, f"call_{self.turns}")


def serve(provider: Provider) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            status, body = provider.respond(self.path, request)
            text = json.dumps(body).encode()
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    return server


def backdate(journal: Path, seconds: float) -> None:
    """Makes the first call that long ago, so that the harness sees the simulated pace."""
    then = datetime.now(timezone.utc) - timedelta(seconds=seconds)
    stamp = f'"began_at":"{then.isoformat()}"'
    journal.write_text(re.sub(r'"began_at":"[^"]*"', stamp, journal.read_text(), count=1))


def share(binary: Path, model: str, provider: Provider) -> float:
    with tempfile.TemporaryDirectory() as scratch, serve(provider) as server:
        folder, prefix = new_task(Path(scratch)), model.split("/")[0].upper()
        (folder / "prices.toml").write_text(PRICES)
        env = {
            "PATH": os.environ["PATH"],
            "XDG_STATE_HOME": scratch,
            f"{prefix}_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1",
            f"{prefix}_API_KEY": "simulated-key",
        }

        def run(arguments: str, status: int) -> str:
            command = [str(binary), *arguments.split()]
            ran = subprocess.run(
                command, check=False, cwd=folder, env=env, capture_output=True, text=True
            )
            assert ran.returncode == status, f"{model}: {ran.stderr}"
            return ran.stdout

        api = "--set api=responses" if prefix == "OPENAI" else ""
        cast = f"--worker {model} --controller {model} {api} --prices prices.toml"
        run(f"run task {cast} -k 1 --sandbox host -o out", 1)
        backdate(next(folder.rglob("journal.jsonl")), provider.now())
        run("resume out", 0)
        result = json.loads(run("export out --format runs", 0))
        server.shutdown()
    assert (provider.decisions, result["success"]) == (provider.cycles, True), result
    return float(result["billed_usd"] / result["cost_usd"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a build of looparena")
    parser.add_argument("--models", nargs="+", choices=list(CACHES), default=list(CACHES))
    parser.add_argument("--paces", nargs="+", choices=list(PACES), default=list(PACES))
    parser.add_argument("--cycles", type=int, default=10)
    parser.add_argument("--turns", type=int, default=15, help="of the Worker, in each cycle")
    arguments = parser.parse_args()
    for model in arguments.models:
        size = arguments.cycles, arguments.turns
        providers = [Provider(CACHES[model](), *size, PACES[pace]) for pace in arguments.paces]
        shares = [f"{share(arguments.binary.resolve(), model, each):.3f}" for each in providers]
        print(f"{model:40}", *shares, flush=True)


if __name__ == "__main__":
    main()

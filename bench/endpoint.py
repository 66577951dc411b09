"""A Chat Completions endpoint that plays a script. It parses no request, so that it costs little."""

from __future__ import annotations

import asyncio
import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Reply:
    text: str = ""
    tool: str | None = None
    arguments: dict[str, object] = field(default_factory=dict)


Script = Callable[[bytes], Reply]


class Endpoint:
    """Serves on loopback, from a thread of this process, until the process ends."""

    def __init__(self, script: Script, delay: float = 0) -> None:
        self.script, self.delay = script, delay
        self.calls = self.bytes = 0
        loop = asyncio.new_event_loop()
        start = asyncio.start_server(self.serve, "127.0.0.1", 0, limit=1 << 24, backlog=2048)
        server = loop.run_until_complete(start)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                body = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
                self.calls += 1
                self.bytes += len(body)
                response = self.respond(body, self.script(body))
                await asyncio.sleep(self.delay)
                writer.write(response)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    def respond(self, body: bytes, reply: Reply) -> bytes:
        message: dict[str, object] = {"role": "assistant", "content": reply.text}
        if reply.tool:
            function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
            call = {"index": 0, "id": f"call_{self.calls}", "type": "function"}
            message["tool_calls"] = [{**call, "function": function}]
        prompt, completion = len(body) // 4, len(json.dumps(message)) // 4
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
        }
        is_stream = b'"stream":true' in body[:300] + body[-300:]
        finish = "tool_calls" if reply.tool else "stop"
        choice = {"index": 0, "delta" if is_stream else "message": message, "finish_reason": finish}
        answer = {"id": "c", "created": 0, "model": "bench", "choices": [choice], "usage": usage}
        if is_stream:
            chunk = json.dumps({**answer, "object": "chat.completion.chunk"})
            kind, text = "text/event-stream", f"data: {chunk}\n\ndata: [DONE]\n\n"
        else:
            kind, text = "application/json", json.dumps({**answer, "object": "chat.completion"})
        head = f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {len(text)}\r\n\r\n"
        return (head + text).encode()

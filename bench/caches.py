"""Each provider's prompt cache, by its published rules, at four bytes a token."""

from __future__ import annotations

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

MINUTES, HALF_HOUR, HOUR = 300, 1800, 3600
STEP_BYTES = 512


class RefusedError(Exception):
    """What the provider answers with a 400."""


@dataclass
class Block:
    text: bytes
    # Of its marker, in seconds.
    lifetime: int | None = None
    ends_message: bool = True


@dataclass
class Use:
    """In tokens. The long writes are a part of the writes."""

    read: int = 0
    written: int = 0
    written_long: int = 0
    is_explicit: bool = False


class Cache(Protocol):
    def use(self, blocks: list[Block], now: float) -> Use: ...


def lifetime_of(part: dict[str, Any]) -> int | None:
    if "prompt_cache_breakpoint" in part:
        return HALF_HOUR
    if "cache_control" not in part:
        return None
    return HOUR if part["cache_control"].get("ttl") == "1h" else MINUTES


def blocks_of(request: dict[str, Any]) -> list[Block]:
    """A request of any of the three APIs, in the order in which a model reads it."""
    system = request.get("system") or request.get("instructions")
    messages = request.get("messages") or request["input"]
    blocks = [Block(json.dumps(request.get("tools")).encode())]
    for message in ([{"role": "system", "content": system}] if system else []) + messages:
        content = message.get("content", "")
        parts = [{"text": content}] if isinstance(content, str) else content
        rest = {name: value for name, value in message.items() if name != "content"}
        for place, part in enumerate(parts):
            plain = {name: value for name, value in part.items() if "cache" not in name}
            text = (json.dumps(rest) if place == 0 else "") + part.get("text", json.dumps(plain))
            blocks.append(Block(text.encode(), lifetime_of(part), place + 1 == len(parts)))
    blocks[-1].lifetime = blocks[-1].lifetime or lifetime_of(request)
    return blocks


def prefixes(pieces: list[bytes]) -> Iterator[tuple[bytes, int]]:
    """The hash and the tokens of all up to the end of each piece."""
    digest, size = hashlib.sha1(), 0
    for piece in pieces:
        digest.update(piece)
        size += len(piece)
        yield digest.digest(), size // 4


def steps(blocks: list[Block]) -> list[tuple[bytes, int]]:
    text = b"".join(block.text for block in blocks)
    ends = range(STEP_BYTES, len(text), STEP_BYTES)
    return list(prefixes([text[end - STEP_BYTES : end] for end in ends]))


class AnyPrefix:
    """Matches in steps of 128 tokens, takes no markers, and lasts for the whole episode."""

    def __init__(self, least: int) -> None:
        self.least = least
        self.seen: set[bytes] = set()

    def use(self, blocks: list[Block], now: float) -> Use:
        if any(block.lifetime for block in blocks):
            raise RefusedError("this model takes no marker")
        own = steps(blocks)
        read = max((tokens for key, tokens in own if key in self.seen), default=0)
        self.seen.update(key for key, _ in own)
        return Use(read if read >= self.least else 0)


class EndedOrShared:
    """DeepSeek's: a prefix that ended an earlier request, or that two requests have shared."""

    def __init__(self) -> None:
        self.seen: Counter[bytes] = Counter()
        self.ended: set[bytes] = set()

    def use(self, blocks: list[Block], now: float) -> Use:
        own, ends = steps(blocks), list(prefixes([block.text for block in blocks]))
        hits = [tokens for key, tokens in own if self.seen[key] >= 2]
        hits += [tokens for key, tokens in ends if key in self.ended]
        self.seen.update(key for key, _ in own)
        self.ended.add(ends[-1][0])
        return Use(max(hits, default=0))


class AtMarkers:
    """Anthropic's: only a prefix that was written at a marker. A read renews it."""

    look_back: float = 20

    def __init__(self, least: int) -> None:
        self.least = least
        # When each was last used, and its lifetime.
        self.entries: dict[bytes, tuple[float, int]] = {}

    def markers(self, blocks: list[Block]) -> dict[int, int]:
        return {place: block.lifetime for place, block in enumerate(blocks) if block.lifetime}

    def use(self, blocks: list[Block], now: float) -> Use:
        markers, ends = self.markers(blocks), list(prefixes([block.text for block in blocks]))
        if len(markers) > 4:
            raise RefusedError("a request has more than four markers")
        if list(markers.values()) != sorted(markers.values(), reverse=True):
            raise RefusedError("a longer lifetime comes after a shorter one")
        read = 0
        for place, (key, tokens) in enumerate(ends):
            used, lifetime = self.entries.get(key, (-math.inf, 0))
            if now - used <= lifetime and any(0 <= at - place < self.look_back for at in markers):
                read, self.entries[key] = tokens, (now, lifetime)
        last = last_long = read
        for place, lifetime in markers.items():
            key, tokens = ends[place]
            if tokens >= self.least and tokens > read:
                self.entries[key] = (now, lifetime)
                last, last_long = tokens, tokens if lifetime == HOUR else last_long
        return Use(read, last - read, last_long - read, is_explicit=True)


class AtBreakpoints(AtMarkers):
    """OpenAI's from gpt-5.6, which sets one at the end itself."""

    look_back = math.inf

    def markers(self, blocks: list[Block]) -> dict[int, int]:
        return dict.fromkeys([*super().markers(blocks), len(blocks) - 1], HALF_HOUR)


class AtMessageEnds(AtMarkers):
    """Alibaba's explicit cache. A request with no marker uses the implicit one, if there is one."""

    def __init__(self, implicit: Cache | None) -> None:
        super().__init__(1024)
        self.implicit = implicit

    def markers(self, blocks: list[Block]) -> dict[int, int]:
        return {place: MINUTES for place in super().markers(blocks) if blocks[place].ends_message}

    def use(self, blocks: list[Block], now: float) -> Use:
        if self.implicit and not any(block.lifetime for block in blocks):
            return self.implicit.use(blocks, now)
        return super().use(blocks, now)

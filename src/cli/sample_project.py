"""Makes the git repository that docs/tutorial.md works on, for `looparena demo --sample FOLDER`."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

NAME, EMAIL = "Sample", "sample@example.org"


class Change(NamedTuple):
    """One commit, which adds a function and its test."""

    name: str
    message: str
    body: str
    given: str
    expected: object


CHANGES = [
    Change(
        "squeeze",
        "Squeeze each run of white space into one space, and trim both ends",
        '" ".join(text.split())',
        " a \t b ",
        "a b",
    ),
    Change(
        "slug",
        "Make a slug: the words of a text in lower case, joined by hyphens",
        '"-".join(text.lower().split())',
        "Hello  World",
        "hello-world",
    ),
    Change(
        "initials",
        "Give the initials of a name as capital letters, with nothing between them",
        '"".join(word[0] for word in text.split()).upper()',
        "ada lovelace",
        "AL",
    ),
    Change(
        "digits",
        "Keep only the digits of a text, in their order, as one string",
        '"".join(filter(str.isdigit, text))',
        "+44 20-79",
        "442079",
    ),
    Change(
        "paragraphs",
        "Split a text at its blank lines into a list of paragraphs",
        'text.split("\\n\\n")',
        "a\nb\n\nc",
        ["a\nb", "c"],
    ),
    Change(
        "longest",
        "Find the longest word of a text, and of equally long words the first",
        'max(text.split(), key=len, default="")',
        "a big red ox",
        "big",
    ),
]

MANIFEST = """\
[build-system]
requires = ["flit_core>=3.4"]
build-backend = "flit_core.buildapi"

[project]
name = "textkit"
version = "1.0"
description = "Small functions on text"
"""

TEST = """\
import unittest

from textkit.{name} import {name}


class Test(unittest.TestCase):
    def test_{name}(self):
        self.assertEqual({name}({given!r}), {expected!r})
"""


def git(folder: Path, *arguments: str) -> None:
    # With one author and date, the commits have the hashes that the tutorial shows.
    identity = {"NAME": NAME, "EMAIL": EMAIL, "DATE": "2025-01-01T12:00:00Z"}
    variables = {
        f"GIT_{role}_{key}": value
        for role in ["AUTHOR", "COMMITTER"]
        for key, value in identity.items()
    }
    subprocess.run(["git", *arguments], cwd=folder, env=os.environ | variables, check=True)


def commit(folder: Path, message: str, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--no-gpg-sign", "--message", message)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    git(folder, "init", "--quiet", "--initial-branch", "main")
    packages = {"textkit/__init__.py": "", "tests/__init__.py": ""}
    commit(
        folder, "Begin", {"pyproject.toml": MANIFEST, ".gitignore": "__pycache__/\n", **packages}
    )
    for change in CHANGES:
        files = {
            f"textkit/{change.name}.py": f"def {change.name}(text):\n    return {change.body}\n",
            f"tests/test_{change.name}.py": TEST.format(**change._asdict()),
        }
        commit(folder, change.message, files)
    # The tutorial has its reader commit, which git refuses to a user whom it cannot name.
    asking = ["git", "var", "GIT_COMMITTER_IDENT"]
    if subprocess.run(asking, cwd=folder, capture_output=True, check=False).returncode:
        git(folder, "config", "user.name", NAME)
        git(folder, "config", "user.email", EMAIL)


main()

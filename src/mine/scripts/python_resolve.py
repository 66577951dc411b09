"""Asks a project's build what it is and needs, and pins those needs.

It runs in a copy of the project. Nothing that it writes to the folder in its argument holds the
project's code, since other commits share the result.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
UV = os.environ["UV"]
TRIAL = "/tmp/trial"
# An exported tree has no tags, and the true version would differ from commit to commit.
VERSION = "999.0.0"
PRETENDERS = "SETUPTOOLS_SCM_PRETEND_VERSION PDM_BUILD_SCM_VERSION PBR_VERSION \
    POETRY_DYNAMIC_VERSIONING_BYPASS UV_DYNAMIC_VERSIONING_BYPASS"
MAX_VERSION_FILE_BYTES = 4096


def normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def install(folder: str, options: list[str]) -> bool:
    command = [UV, "pip", "install", "--quiet", "--no-deps", "--python", TRIAL, "-e", folder]
    return subprocess.call(command + options) == 0


def installed() -> list[Distribution]:
    return list(distributions(path=[str(site) for site in Path(TRIAL).glob("lib/*/site-packages")]))


def describe(package: Distribution) -> dict[str, Any]:
    scripts = [entry for entry in package.entry_points if entry.group == "console_scripts"]
    return {
        "name": normal(package.metadata["Name"]),
        "entry_points": package.read_text("entry_points.txt") or "",
        "scripts": {
            entry.name: re.findall(r"[\w.]+", entry.value)[:2]
            for entry in scripts
            if ":" in entry.value
        },
    }


def roots() -> list[str]:
    """The folders from which the editable installs import."""
    found = ["src"]
    for file in sorted(Path(TRIAL).glob("lib/*/site-packages/*")):
        if file.suffix == ".pth":
            found += file.read_text().splitlines()
        elif file.name.startswith("__editable__") and file.suffix == ".py":
            mapping = re.search(r"(?m)^MAPPING\b.*", file.read_text())
            places = re.findall(r"'(/[^']*)'", mapping[0] if mapping else "")
            found += [os.path.dirname(place) for place in places]
    inside = [os.path.relpath(path) for path in found if path == "src" or path.startswith("/")]
    return list(dict.fromkeys([path for path in inside if not path.startswith("..")] + ["."]))


def pin(wanted: list[str], options: list[str]) -> list[str]:
    Path("wanted.in").write_text("\n".join(wanted))
    command = [UV, "pip", "compile", "--quiet", "--no-header", "--no-annotate", "--python", TRIAL]
    pinned = subprocess.run([*command, "wanted.in", *options], stdout=subprocess.PIPE, check=False)
    if pinned.returncode != 0:
        sys.exit("The requirements cannot be resolved: " + ", ".join(wanted))
    return pinned.stdout.decode().splitlines()


def main() -> None:
    request = json.loads((HERE / "request.json").read_bytes())
    wanted, options = request["requirements"], request["options"]
    os.environ.update(dict.fromkeys(PRETENDERS.split(), VERSION))
    subprocess.run(
        [UV, "venv", "--quiet", "--no-project", "--python", sys.executable, TRIAL], check=True
    )
    before = set(Path().rglob("*"))
    # Many an application has a pyproject.toml and cannot be built.
    if request["is_package"] and install(".", options):
        extras = installed()[0].metadata.get_all("Provides-Extra") or []
        chosen = [extra for extra in extras if re.search(r"(^|[-_])test", extra)]
        if not chosen and not request["has_test_requirements"]:
            chosen = [extra for extra in extras if extra in ("dev", "develop", "development")]
        wanted.append(f"-e .[{','.join(chosen)}]" if chosen else "-e .")
    else:
        wanted += request["declared"]
    has_extensions = any(path.suffix == ".so" for path in set(Path().rglob("*")) - before)
    if has_extensions:
        wanted += ["setuptools", *request["build_requirements"]]

    pins = []
    constraints = ["--constraint", str(HERE / "constraints.txt")]
    for line in pin(wanted, options + constraints):
        local = re.fullmatch(r"(?:-e |\S+ @ )?(?:file://|(?=\.))(\S+).*|-e ([^:]+)", line)
        if not local:
            pins.append(line)
        elif not os.path.samefile(local[1] or local[2], "."):
            install(local[1] or local[2], options)
    packages = sorted(map(describe, installed()), key=lambda package: str(package["name"]))
    # A release of the project itself holds the answers, and the tests must not import it.
    own = {package["name"] for package in packages} | {normal(request["name"])}
    pins = [line for line in pins if normal(re.split(r"[^\w.-]", line)[0]) not in own]

    made = sorted(set(Path().rglob("*version*.py")) - before)
    version_files = {
        str(path): path.read_text()
        for path in made
        if path.stat().st_size <= MAX_VERSION_FILE_BYTES and "build" not in path.parts
    }
    project = {
        "version": VERSION,
        "roots": roots(),
        "packages": packages,
        "version_files": version_files,
        "has_extensions": has_extensions and Path("setup.py").exists(),
    }
    Path(sys.argv[1], "requirements.txt").write_text("".join(f"{line}\n" for line in pins))
    Path(sys.argv[1], "project.json").write_text(json.dumps(project, indent=1))


if __name__ == "__main__":
    main()

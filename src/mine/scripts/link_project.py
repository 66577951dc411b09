"""Makes the workspace's project look installed, with none of its code in the environment."""

from __future__ import annotations

import json
import sys
import sysconfig
from pathlib import Path

LAUNCHER = """#!{python}
import sys, importlib, operator
sys.exit(operator.attrgetter({function!r})(importlib.import_module({module!r}))())
"""


def main() -> None:
    project = json.loads(Path(sys.argv[1]).read_bytes())
    site, prefix = Path(sysconfig.get_path("purelib")), Path(sys.prefix)
    # After the standard library, and before any package of the same name.
    roots = [str(Path.cwd() / root) for root in project["roots"]]
    (site / "0-workspace.pth").write_text(f"import sys; sys.path[-1:-1] = {roots!a}\n")
    (prefix / "roots.json").write_text(json.dumps(project["roots"]))
    for package in project["packages"]:
        info = site / f"{package['name'].replace('-', '_')}-{project['version']}.dist-info"
        info.mkdir(exist_ok=True)
        fields = f"Metadata-Version: 2.1\nName: {package['name']}\nVersion: {project['version']}\n"
        (info / "METADATA").write_text(fields)
        (info / "RECORD").write_text("")
        (info / "entry_points.txt").write_text(package["entry_points"])
        for name, (module, function) in package["scripts"].items():
            script = prefix / "bin" / name
            script.unlink(missing_ok=True)
            script.write_text(
                LAUNCHER.format(python=sys.executable, module=module, function=function)
            )
            script.chmod(0o755)
    for path, text in project["version_files"].items():
        (prefix / "workspace" / path).parent.mkdir(parents=True, exist_ok=True)
        (prefix / "workspace" / path).write_text(text)
    if project["has_extensions"]:
        (prefix / "has-extensions").touch()


if __name__ == "__main__":
    main()

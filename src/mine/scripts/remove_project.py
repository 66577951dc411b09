"""Takes any copy of the project that a set-up command has installed out of the environment.

A release holds the answers, and the tests would import any copy in place of the Worker's code.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path


def main() -> None:
    modules_by_root: dict[str, list[str]] = json.loads(Path(sys.argv[1]).read_bytes())
    for site in list(Path(os.environ["DEPENDENCIES"]).rglob("site-packages")):
        roots = []
        for root, modules in modules_by_root.items():
            patterns = [form.format(it) for it in modules for form in ("{}", "{}.py", "{}.*.so")]
            patterns += [f"__pycache__/{module}.*.pyc" for module in modules]
            copies = [copy for pattern in patterns for copy in site.glob(pattern)]
            if copies:
                subprocess.run(["rm", "-rf", "--", *copies], check=True)
                roots.append(str(Path.cwd() / root))
        if roots:
            (site / "1-workspace.pth").write_text("".join(f"{root}\n" for root in roots))


if __name__ == "__main__":
    main()

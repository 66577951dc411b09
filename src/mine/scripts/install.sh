#!/bin/bash
# Fills the folder $DEPENDENCIES, with the network on and an empty workspace as the current folder.
set -euo pipefail
recipe=$(dirname "$0")
python3 -c 'import sys; sys.exit(sys.version_info < (3, 8))' ||
  { echo "The grader needs python3, 3.8 or later."; exit 1; }
mkdir -p "$DEPENDENCIES"/{bin,workspace,home}
cat >"$DEPENDENCIES/attach.sh" <<'END'
cp -Rnp "$DEPENDENCIES/workspace/." . 2>/dev/null
cp -Rnp "$DEPENDENCIES/home/." "$HOME" 2>/dev/null
true
END
[[ ! -f $recipe/language.sh ]] || (source "$recipe/language.sh")

if [[ -f $recipe/setup.sh ]]; then
  export PATH=$DEPENDENCIES/bin:$PATH
  mkdir -p "$recipe/project"
  cp -R "$recipe/project/." .
  # A cache could keep a release of the project.
  PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1 bash -e "$recipe/setup.sh"
  # Only what the command made is kept. An image keeps its home by itself.
  (cd "$recipe/project" && find . ! -type d -print0) | xargs -0 rm -f --
  (cd "$recipe/project" && find . -depth -mindepth 1 -type d -print0) | xargs -0 rmdir -- 2>/dev/null || true
  cp -Rp . "$DEPENDENCIES/workspace"
  [[ -n ${IN_IMAGE:-} ]] || cp -Rp "$HOME/." "$DEPENDENCIES/home"
  [[ ! -f $recipe/modules.json ]] || python3 -IS "$recipe/remove_project.py" "$recipe/modules.json"
fi

#!/bin/bash
# Applies the change. `changed` lists its paths, and `links` each link and its target, all ended by NULs.
set -e
here=$(dirname "$0")
while IFS= read -r -d '' path; do
  rm -rf -- "./$path" 2>/dev/null || true
  rmdir -p -- "$(dirname "./$path")" 2>/dev/null || true
done <"$here/changed"
[[ ! -d $here/files ]] || cp -R "$here/files/." .
while IFS= read -r -d '' path && IFS= read -r -d '' target; do
  mkdir -p "$(dirname "./$path")"
  ln -s -- "$target" "./$path"
done <"$here/links"

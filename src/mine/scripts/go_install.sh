# Each folder of `projects` has the module files of one side of the change. `imports` lists the packages to compile.
go=$(command -v go)
export GOMODCACHE=$DEPENDENCIES/modules GOCACHE=$DEPENDENCIES/seed GOTOOLCHAIN=local GOFLAGS=-modcacherw
cp -R "$recipe/projects" /tmp/projects
for side in /tmp/projects/*; do
  cd "$side"
  "$go" mod download
  # What does not build here is left for the tests to report.
  "$go" list -e -export -deps $(<"$recipe/imports") >/dev/null || true
done
rm -rf /tmp/projects "$GOCACHE/trim.txt"

{
  echo '#!/bin/bash'
  printf 'go=%q dependencies=%q\n' "$go" "$DEPENDENCIES"
  cat <<'END'
cache=${BUILD_CACHE:-/tmp/build-cache}
# Go never changes a file of its cache, so links will do. It would clear out old ones, but for trim.txt.
[[ -d $cache ]] || { cp -Rs "$dependencies/seed" "$cache" && date +%s >"$cache/trim.txt"; }
export GOCACHE=$cache GOMODCACHE=$dependencies/modules GOPROXY=file://$dependencies/modules/cache/download
export GOSUMDB=off GOTOOLCHAIN=local GOFLAGS=${GOFLAGS:--buildvcs=false}
exec "$go" "$@"
END
} >"$DEPENDENCIES/bin/go"
chmod +x "$DEPENDENCIES/bin/go"

#!/usr/bin/env bash
# Installs Docker Compose from conda-forge, since Debian's is too old, and builds looparena-test-postgres: the image of
# docker.sh, which runs before this, with Debian's PostgreSQL. It needs root and a running engine.

install_compose() (
  set -euo pipefail
  docker compose version >/dev/null 2>&1 && return
  prefix=${XDG_CACHE_HOME:-$HOME/.cache}/looparena-ci/compose
  micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge docker-compose=5.5.1
  # A copy for all users, since the tests have home folders of their own.
  install -D "$prefix/bin/docker-compose" /usr/local/lib/docker/cli-plugins/docker-compose
)

install_compose
build_test_image looparena-test-postgres postgresql

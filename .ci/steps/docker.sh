#!/usr/bin/env bash
# Builds looparena-test-base, the image that the Docker tests start from, with no registry.
# It needs Debian or Ubuntu, root and a running engine.

build_debian_image() (
  set -euo pipefail
  docker image inspect looparena-test-debian >/dev/null 2>&1 && return
  command -v mmdebstrap >/dev/null || { apt-get update -qq && apt-get install -qq -y --no-install-recommends mmdebstrap; }
  root=$(mktemp -d)
  trap 'rm -rf --one-file-system "$root"' EXIT
  chmod 755 "$root"
  mmdebstrap --quiet --variant=apt --include=python3,python3-venv,python3-pytest,git,ca-certificates \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    bookworm "$root"
  # pip in the image trusts what this machine trusts.
  cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
  printf '[global]\ncert = /etc/ssl/certs/ca-certificates.crt\n' >"$root/etc/pip.conf"
  tar -C "$root" -c . | docker import - looparena-test-debian
)

# Builds the image $1: Debian with the packages that follow, less the files that no test needs.
build_test_image() (
  set -euo pipefail
  docker image inspect "$1" >/dev/null 2>&1 && return
  build_debian_image
  container=$(docker create --network host looparena-test-debian bash -c "$(<.ci/test-image.sh)" in-new-container "${@:2}")
  trap 'docker rm --force "$container" >/dev/null' EXIT
  docker start --attach "$container"
  docker export "$container" | docker import - "$1"
)

build_test_image looparena-test-base

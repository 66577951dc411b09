#!/usr/bin/env bash
# Runs in a Debian container. It installs the packages that it is given, and deletes the files that no test needs.
# Where an engine has no native overlay driver, as in many virtual machines, each commit reads every file of the image.
set -euo pipefail
shopt -s extglob
[[ $0 = in-new-container ]] || { echo "This deletes system files, so only .ci/steps/docker.sh runs it." >&2 && exit 1; }

if (($#)); then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
fi

# Python also finds its library in this archive. What stays outside it is read as files.
cd /usr/lib/python3.11
rm -r lib2to3 distutils test
find . -name __pycache__ -prune -exec rm -r {} +
packed=(!(os.py|sitecustomize.py|lib-dynload|config-*|ensurepip|venv|unittest|EXTERNALLY-MANAGED))
python3 -B -m compileall -q -b "${packed[@]}"
python3 -B -m zipfile -c /tmp/python311.zip "${packed[@]}"
mv /tmp/python311.zip /usr/lib/
rm -r "${packed[@]}"
python3 -m compileall -q .

cd /
rm -rf usr/share/!(git-core|python-wheels|postgresql|zoneinfo) usr/share/zoneinfo/!(UTC|Etc) usr/lib/*/@(perl*|gconv|security) \
  usr/lib/@(apt|systemd) usr/lib/postgresql/*/lib/bitcode usr/share/postgresql/*/@(man|extension/!(plpgsql*)) \
  etc/ssl/certs/!(ca-certificates.crt) var/lib/dpkg/info/!(*.list) var/lib/apt/lists/* var/lib/postgresql/* var/cache/* var/log/*
find etc/alternatives -xtype l -delete
# Debian's wrappers of PostgreSQL's programs need Perl.
[[ ! -d usr/lib/postgresql ]] || ln -sf /usr/lib/postgresql/*/bin/@(psql|pg_isready) usr/bin/

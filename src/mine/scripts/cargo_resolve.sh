# Writes a lock file for a project that has none, or as of the time in $AS_OF.
set -euo pipefail
export CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS=fallback
if [[ -n $AS_OF ]]; then
  export RUSTC_BOOTSTRAP=1
  # Cargo ignores the time at a mirror that does not date its releases, and today's could hold the answer.
  cargo generate-lockfile -Zunstable-options --publish-time "$AS_OF" ||
    fetching_cargo generate-lockfile -Zminimal-versions
else
  fetching_cargo generate-lockfile
  for name in $OWN_NAMES; do
    if (($(grep -cxF "name = \"$name\"" Cargo.lock) > 1)); then
      echo "A dependency needs a release of $name itself, and today's would hold the answer."
      exit 1
    fi
  done
fi
cp Cargo.lock /logs/verifier/

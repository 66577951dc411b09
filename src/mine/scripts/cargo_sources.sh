# Runs cargo with the user's mirrors. One that wants a login, or is on the user's machine, cannot serve a sandbox.
fetching_cargo() {
  if [[ -n ${CRATE_SOURCES:-} ]]; then
    printf '%s\n' "$CRATE_SOURCES" >/tmp/crate-sources.toml
    cargo --config /tmp/crate-sources.toml "$@" && return
    echo "That failed with your Cargo mirrors, and is tried again without them." >&2
  fi
  cargo "$@"
}

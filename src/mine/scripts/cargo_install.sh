# Each folder of `projects` has the manifests of one side of the change, and empty sources.
cargo=$(command -v cargo)
export CARGO_HOME=/tmp/cargo-install CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS=fallback
cp -R "$recipe/projects" /tmp/projects
sides=(/tmp/projects/*/Cargo.toml)
mkdir -p "$DEPENDENCIES/seed/home" "$DEPENDENCIES/vendor"
config=$DEPENDENCIES/seed/home/config.toml
fetching_cargo vendor --respect-source-config --versioned-dirs --manifest-path "${sides[0]}" "${sides[@]/#/--sync=}" \
  "$DEPENDENCIES/vendor" >"$config"
cat >>"$config" <<'END'

[net]
offline = true
[build]
# A newer compiler has new warnings, which `deny` would make errors.
rustflags = ["--cap-lints=warn"]
[profile.dev]
debug = false
END

{
  echo '#!/bin/bash'
  printf 'cargo=%q seed=%q\n' "$cargo" "$DEPENDENCIES/seed"
  cat <<'END'
cache=${BUILD_CACHE:-/tmp/build-cache}
[[ -d $cache ]] || cp -a "$seed" "$cache"
CARGO_HOME=$cache/home CARGO_TARGET_DIR=$cache/target exec "$cargo" "$@"
END
} >"$DEPENDENCIES/bin/cargo"
chmod +x "$DEPENDENCIES/bin/cargo"

# What does not build here is left for the tests to report.
read -ra arguments <"$recipe/arguments"
for side in "${sides[@]}"; do
  BUILD_CACHE=$DEPENDENCIES/seed "$DEPENDENCIES/bin/cargo" build --quiet --tests --keep-going \
    --manifest-path "$side" "${arguments[@]}" || true
done
rm -rf /tmp/projects /tmp/cargo-install "$DEPENDENCIES/seed/target/debug/incremental"

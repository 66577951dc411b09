# Fills the sandbox's own Cargo home with links into the user's, at $USER_CARGO_HOME. Cargo then
# finds every crate that they have, and can still add others.
set -e
shopt -s nullglob
ours=$HOME/.cargo
mkdir -p "$ours/registry"
printf %s "$SOURCES" >"$ours/config.toml"
for folder in "$USER_CARGO_HOME"/registry/{cache,src}/*/ "$USER_CARGO_HOME"/git/{db,checkouts}/; do
  [ -d "$folder" ] || continue
  mkdir -p "$ours/${folder#"$USER_CARGO_HOME"/}"
  find "$folder" -mindepth 1 -maxdepth 1 -exec ln -sf -t "$ours/${folder#"$USER_CARGO_HOME"/}" {} +
done
# Cargo rewrites the index's files as it goes.
if [ -d "$USER_CARGO_HOME/registry/index" ]; then
  cp -RLp "$USER_CARGO_HOME/registry/index" "$ours/registry/"
fi

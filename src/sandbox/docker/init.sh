# A container's first process, run by root. No command can kill it, and it lists and ends processes with builtins
# alone, so neither a fork bomb nor a damaged image stops it. It runs each request that init.rs sends. When its
# input ends, even by a crash of the harness, it exits, and the container stops.

umask 022
LC_ALL=C
# A task's own programs may log to the first process's output.
exec 3>&1 >/dev/null 2>&1

show() {
  local file text
  for file; do
    text=
    IFS= read -r -d '' text <"$file"
    printf %s "$text"
  done
}

# A line for each process: its id, the fields of its `stat` after the name, and for an orphan a tab and its arguments.
processes() {
  local folder stat arguments word
  for folder in /proc/[0-9]*; do
    stat= arguments=
    IFS= read -r -d '' stat <"$folder/stat"
    stat=${stat##*) }
    if [[ $stat == ?' 1 '* ]]; then
      while ((${#arguments} < 400)) && { IFS= read -r -d '' -n 400 word || [[ $word ]]; }; do
        arguments+="$word "
      done <"$folder/cmdline"
    fi
    printf '%s %s\t%s\n' "${folder#/proc/}" "${stat%$'\n'}" "${arguments//$'\n'/ }"
  done
}

# Makes the folder $1 for the owner $2, in place of whatever else has its name.
ensure_folder() {
  [[ -d $1 ]] || { rm -f -- "$1" && mkdir -p -- "$1" && chown "$2" -- "$1"; }
}

while IFS= read -r -d '' request; do
  eval "$request" </dev/null >&3 3>&-
  printf '\0%s\n' "$?" >&3
done

# Reads, writes or lists the path $3 inside the folder $2, with the rights of whoever runs it.
# It needs only what coreutils and BusyBox both have.
action=$1 path=./$3 size=$4
readonly OUTSIDE=64 NOT_A_FILE=65 TOO_LARGE=66
umask 022
export LC_ALL=C PATH=/usr/bin:/bin:$PATH

refuse() {
  echo "$1" >&2
  exit 1
}

cd -P -- "$2" || exit
# Links are resolved in the part of the path that exists. The rest can then hold no `..`.
absent=
until [[ -e $path || -L $path ]]; do
  absent=/${path##*/}$absent
  path=${path%/*}
done
path=$(readlink -f -- "$path") || refuse 'No such file or directory'
[[ $path/ == "$PWD"/* && $absent/ != */../* ]] || exit $OUTSIDE
path+=$absent

case $action in
read)
  [[ -e $path ]] || refuse 'No such file or directory'
  [[ -f $path ]] || exit $NOT_A_FILE
  (($(stat -c %s -- "$path") <= size)) || exit $TOO_LARGE
  head -c "$size" <"$path"
  ;;
write)
  [[ -f $path || ! -e $path ]] || exit $NOT_A_FILE
  mkdir -p -- "${path%/*}" && head -c "$size" >"$path"
  ;;
list)
  # A name and a link's target for each entry, and then a line of mode and size for each.
  cd -- "$path" || exit
  shopt -s dotglob nullglob
  names=(*)
  for name in "${names[@]}"; do
    printf '%s\0' "$name"
    [[ -L $name ]] && readlink -n -- "$name"
    printf '\0'
  done
  for ((first = 0; first < ${#names[@]}; first += 500)); do
    stat -c '%f %s' -- "${names[@]:first:500}" || exit
  done
  ;;
esac

# shellcheck shell=bash
# Shared by the launch scripts.

dry_run=false

# Prints the comment at the top of the script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

fail() {
  echo "${0##*/}: error: $1 (see --help)" >&2
  exit 2
}

# Words as one line that any POSIX shell reads back as the same words.
quote() {
  local word words=() apostrophe="'\\''"
  for word; do
    [[ $word =~ ^[A-Za-z0-9_./:=@,+-]+$ ]] || word="'${word//\'/$apostrophe}'"
    words+=("$word")
  done
  printf '%s\n' "${words[*]}"
}

run() { if $dry_run; then quote "$@"; else "$@"; fi; }

# require_number NAME VALUE
require_number() { [[ $2 =~ ^[1-9][0-9]*$ ]] || fail "$1 must be a number above 0, not '$2'"; }

# Splits --option=value, and finds the value of --option value. Sets `value` and `taken`.
# shellcheck disable=SC2034
option_value() {
  if [[ $1 == *=* ]]; then
    value=${1#*=} taken=1
  else
    (($# > 1)) || fail "$1 needs a value"
    value=$2 taken=2
  fi
}

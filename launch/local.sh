#!/usr/bin/env bash
# Runs an aiem command as several processes on this machine, joined over loopback.
#
#   launch/local.sh [--dry-run] [--port PORT] --processes N -- train --config ... --workdir ...
#
# Process I sees GPU I. On CPU, JAX_NUM_CPU_DEVICES gives each process that many devices.
# SIGTERM or Ctrl-C saves and stops all of them. AIEM names the program (default: aiem).
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

port=$((20000 + RANDOM % 10000)) processes=""
while (($#)) && [[ $1 != -- ]]; do
  taken=1
  case ${1%%=*} in
    -h | --help) usage && exit ;;
    --dry-run) dry_run=true ;;
    --port) option_value "$@" && port=$value ;;
    --processes) option_value "$@" && processes=$value ;;
    *) fail "unknown option $1; aiem's arguments come after --" ;;
  esac
  shift "$taken"
done
require_number --processes "$processes"
require_number --port "$port"
(($# > 1)) || fail "give aiem's arguments after --"
shift

pids=()
trap 'kill -TERM "${pids[@]}" 2>/dev/null || true' TERM INT
for ((id = 0; id < processes; id++)); do
  command=(env "JAX_LOCAL_DEVICE_IDS=$id" "${AIEM:-aiem}" "$@"
    --coordinator "127.0.0.1:$port" --processes "$processes" --process-id "$id")
  if $dry_run; then
    quote "${command[@]}"
  else
    "${command[@]}" &
    pids+=($!)
  fi
done
$dry_run && exit

# The first failure is the status, except that any other outranks 143, "saved and unfinished".
result=0
for pid in "${pids[@]}"; do
  while kill -0 "$pid" 2>/dev/null; do wait "$pid" || true; done # a signal ends a wait early
  wait "$pid" && status=0 || status=$?
  if ((result == 0 || (result == 143 && status != 0))); then result=$status; fi
done
exit "$result"

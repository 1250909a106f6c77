#!/usr/bin/env bash
# Runs an aiem command on every worker of a Cloud TPU pod.
#
#   launch/tpu.sh ACTION --name NAME --zone ZONE [OPTION...] [-- train --workdir gs://... ...]
#
#   create        queues for a pod, and waits until it is there     needs --type
#   install       installs aiem and Java on all workers             needs --wheel
#   run           runs the command on all workers
#   keep-running  all three, and again after each preemption, until the command ends
#   delete        deletes the pod. Nothing else does so at the end, and it costs money until then
#
#   --type TYPE        such as v5p-32          --runtime VERSION  default: by the type
#   --wheel FILE       from python -m build    --project PROJECT  default: gcloud's
#   --spot             may be preempted        --restarts N       of keep-running (default 50)
#   --dry-run          prints the gcloud commands, and runs none
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

POLL_SECONDS=${POLL_SECONDS:-60}

action="" name="" zone="" project="" type="" runtime="" wheel="" spot="" restarts=50
while (($#)) && [[ $1 != -- ]]; do
  taken=1
  case ${1%%=*} in
    -h | --help) usage && exit ;;
    create | install | run | keep-running | delete) action=$1 ;;
    --dry-run) dry_run=true ;;
    --spot) spot=yes ;;
    --name | --zone | --project | --type | --runtime | --wheel | --restarts)
      option_value "$@"
      option=${1%%=*}
      printf -v "${option#--}" %s "$value"
      ;;
    *) fail "unknown option $1; aiem's arguments come after --" ;;
  esac
  shift "$taken"
done
(($#)) && shift

[[ $action && $name && $zone ]] || fail "give an action, --name and --zone"
require_number --restarts "$restarts"
if [[ $action == create || $action == keep-running ]]; then
  [[ $type ]] || fail "$action needs --type"
  case $type in
    v4-*) : "${runtime:=tpu-ubuntu2204-base}" ;;
    v5litepod-* | v5e-*) type=v5litepod-${type#*-} && : "${runtime:=v2-alpha-tpuv5-lite}" ;;
    v5p-*) : "${runtime:=v2-alpha-tpuv5}" ;;
    v6e-*) : "${runtime:=v2-alpha-tpuv6e}" ;;
  esac
  [[ $runtime ]] || fail "give --runtime for $type"
fi
if [[ $action == install || $action == keep-running ]]; then
  [[ $wheel == *.whl ]] || fail "$action needs --wheel FILE.whl"
  [[ -f $wheel ]] || $dry_run || fail "$wheel does not exist"
fi
if [[ $action == run || $action == keep-running ]]; then
  (($#)) || fail "give aiem's arguments after --"
fi

tpus() { run gcloud compute tpus "$@" "--zone=$zone" ${project:+"--project=$project"}; }
on_all_workers() { tpus tpu-vm ssh "$name" --worker=all "--command=$1"; }

# Empty if there is no such pod, or gcloud cannot tell.
state() {
  $dry_run || tpus queued-resources describe "$name" "--format=value(state.state)" 2>/dev/null || true
}

delete() { tpus queued-resources delete "$name" --force --quiet; }

# A pod that is there is used as it is. A preempted one cannot be restarted, only replaced.
create() {
  local now before=none
  while now=$(state) && [[ $now != ACTIVE ]]; do
    [[ $now == "$before" ]] || echo "pod $name: ${now:-not created}" >&2
    before=$now
    case $now in
      "") tpus queued-resources create "$name" "--node-id=$name" "--accelerator-type=$type" \
        "--runtime-version=$runtime" ${spot:+--spot} ;;
      SUSPENDED) delete ;;
      FAILED) fail "$name could not be made; gcloud compute tpus queued-resources describe says why" ;;
    esac
    if $dry_run; then return; fi
    sleep "$POLL_SECONDS"
  done
}

install() {
  local steps=(
    "sudo apt-get -o DPkg::Lock::Timeout=600 update -q"
    "sudo apt-get -o DPkg::Lock::Timeout=600 install -qy default-jre-headless"
    "python3 -m pip install -q --user uv"
    "python3 -m uv venv --allow-existing --python 3.11 aiem-venv"
    "python3 -m uv pip install --python aiem-venv --reinstall-package aiem-jax $(
      quote "./${wheel##*/}" "jax[tpu]"
    )"
  )
  tpus tpu-vm scp "$wheel" "$name:" --worker=all &&
    on_all_workers "$(printf '%s && ' "${steps[@]}")true"
}

start() { on_all_workers "$(quote aiem-venv/bin/aiem "$@" --coordinator auto)"; }

keep_running() {
  local status restart
  for ((restart = 0; restart <= restarts; restart++)); do
    create
    install && start "$@" && return || status=$?
    sleep $((2 * POLL_SECONDS)) # the state lags behind a preemption
    # 143 is "saved and unfinished", and 255 a lost connection. Other failures would only recur.
    if [[ $(state) == ACTIVE ]] && ((status != 143 && status != 255)); then break; fi
    echo "$name: interrupted with status $status" >&2
  done
  return "$status"
}

case $action in
  run) start "$@" ;;
  keep-running) keep_running "$@" ;;
  *) "$action" ;;
esac

#!/usr/bin/env bash
# Runs an aiem command on every worker of a Cloud TPU pod.
#
#   launch/tpu.sh ACTION --name NAME --zone ZONE [OPTION...] [-- train --workdir gs://... ...]
#
#   create        queues for a pod, and waits until it is there     needs --type
#   install       installs aiem and Java on all workers             needs --wheel
#   run           runs the command on all workers
#   keep-running  all three, and again after each preemption or crash, until the command ends
#   stop          makes a running command save and end, which Ctrl-C here does not
#   delete        deletes the pod, which costs money until then. Only a keep-running that gives up
#                 does so too, if it made the pod itself and --workdir is in a bucket
#
#   --type TYPE        such as v5p-32          --runtime VERSION  default: by the type
#   --wheel FILE       from python -m build    --project PROJECT  default: gcloud's
#   --spot             may be preempted        --restarts N       of keep-running (default 50)
#   --extras A,B       of aiem-jax to install (default: wandb)
#   --env NAME         a variable to pass on, beside HF_TOKEN, WANDB_API_KEY, WANDB_PROJECT and such
#   --dry-run          prints the gcloud commands, and runs none
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

POLL_SECONDS=${POLL_SECONDS:-60}
DESCRIBE_TRIES=15
INSTALL_TRIES=5
SSH_KEY=~/.ssh/google_compute_engine

action="" name="" zone="" project="" type="" runtime="" wheel="" spot="" restarts=50 extras=wandb
variables=(HF_TOKEN WANDB_{API_KEY,BASE_URL,ENTITY,MODE,NAME,PROJECT,RUN_GROUP,TAGS})
while (($#)) && [[ $1 != -- ]]; do
  taken=1
  case ${1%%=*} in
    -h | --help) usage && exit ;;
    create | install | run | keep-running | stop | delete) action=$1 ;;
    --dry-run) dry_run=true ;;
    --spot) spot=yes ;;
    --env)
      option_value "$@"
      # The word is not shown, since it may be the secret itself.
      { [[ $value =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]] && printenv "$value" >/dev/null; } ||
        fail "--env takes the name of an exported variable"
      variables+=("$value")
      ;;
    --name | --zone | --project | --type | --runtime | --wheel | --restarts | --extras)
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

# gcloud refuses to reach several workers if an ssh-agent holds keys, and not gcloud's own.
# With no agent, or an empty one, a passphrase would stall it.
require_ssh_key() {
  local held fingerprint
  if held=$(ssh-add -l 2>/dev/null); then
    fingerprint=$(ssh-keygen -lf "$SSH_KEY" 2>/dev/null | cut -d " " -f 2) ||
      fail "gcloud needs its key in your ssh-agent: run ssh-keygen -f $SSH_KEY && ssh-add $SSH_KEY"
    [[ $held == *"$fingerprint"* ]] || fail "gcloud needs its key in your ssh-agent: run ssh-add $SSH_KEY"
  elif [[ -f $SSH_KEY && $(ssh-keygen -y -P "" -f "$SSH_KEY" 2>&1) == *passphrase* ]]; then
    fail "gcloud's key has a passphrase: start an ssh-agent, and run ssh-add $SSH_KEY"
  fi
}

# A new pod has no login of its own.
require_wandb_key() {
  local uses_wandb='train\.writers[= ]([a-z_]+[, ]+)*wandb'
  if [[ $* =~ $uses_wandb && ${WANDB_MODE:-online} == online ]]; then
    printenv WANDB_API_KEY >/dev/null || fail "train.writers=wandb needs: export WANDB_API_KEY=..."
  fi
}

# A pod can take days to come, so whatever would stop the run is checked before queueing.
if ! $dry_run && [[ $action == create || $action == keep-running ]]; then
  require_ssh_key
  require_wandb_key "$@"
fi

tpus() { run gcloud compute tpus "$@" "--zone=$zone" ${project:+"--project=$project"}; }
on_all_workers() { tpus tpu-vm ssh "$name" --worker=all "--command=$1"; }

# Empty if there is no such pod. An error says nothing of the pod, so it is asked about again.
state() {
  local try errors
  if $dry_run; then return; fi
  for ((try = 0; try < DESCRIBE_TRIES; try++)); do
    { errors=$(tpus queued-resources describe "$name" "--format=value(state.state)" 2>&1 >&3); } 3>&1 && return
    if [[ $errors == *NOT_FOUND* ]]; then return 0; fi
    echo "$errors" >&2
    sleep "$POLL_SECONDS"
  done
  echo "${0##*/}: error: gcloud cannot tell the state of $name" >&2
  return 1
}

delete() {
  local now
  now=$(state)
  if $dry_run || [[ $now ]]; then delete_existing; fi
}

delete_existing() { tpus queued-resources delete "$name" --force --quiet; }

# A pod that is there is used as it is. A preempted one cannot be restarted, only replaced.
create() {
  local now before=none
  while :; do
    now=$(state)
    if [[ $now == ACTIVE ]]; then return; fi
    [[ $now == "$before" ]] || echo "pod $name: ${now:-not created}" >&2
    before=$now
    case $now in
      "")
        tpus queued-resources create "$name" "--node-id=$name" "--accelerator-type=$type" \
          "--runtime-version=$runtime" ${spot:+--spot}
        created=true
        ;;
      SUSPENDED) delete_existing ;;
      FAILED) fail "$name could not be made; gcloud compute tpus queued-resources describe says why" ;;
    esac
    if $dry_run; then return; fi
    sleep "$POLL_SECONDS"
  done
}

install_once() {
  local steps=(
    "sudo apt-get -o DPkg::Lock::Timeout=600 update -q"
    "sudo apt-get -o DPkg::Lock::Timeout=600 install -qy default-jre-headless"
    "python3 -m pip install -q --user uv"
    "python3 -m uv venv --allow-existing --python 3.11 aiem-venv"
    "python3 -m uv pip install --python aiem-venv --reinstall-package aiem-jax $(
      quote "./${wheel##*/}${extras:+[$extras]}" "jax[tpu]"
    )"
  )
  tpus tpu-vm scp "$wheel" "$name:" --worker=all &&
    on_all_workers "$(printf '%s && ' "${steps[@]}")true"
}

# with_retries FUNCTION. On a new pod, apt's lock, a mirror or SSH often fails once.
with_retries() {
  local try
  for ((try = 1; try < INSTALL_TRIES; try++)); do
    if "$1"; then return; fi
    [[ $(state) == ACTIVE ]] || return 255 # as when SSH cannot connect
    echo "$name: try $try of $INSTALL_TRIES failed" >&2
    sleep "$POLL_SECONDS"
  done
  "$1"
}

install() { with_retries install_once; }

# Values travel in a file that only its owner reads, since others see command lines and gcloud
# logs them. Each worker deletes its copy as the command starts.
send_variables() (
  set +x
  exports=""
  for variable in "${variables[@]}"; do
    if [[ ${!variable-} ]]; then exports+="export $variable=$(quote "${!variable}")"$'\n'; fi
  done
  [[ $exports ]] || exit 0
  folder=$(mktemp -d) || exit
  trap 'rm -r "$folder"' EXIT
  file=$folder/aiem-env-${attempt##*/}
  $dry_run || (umask 077 && printf %s "$exports" >"$file") || exit
  tpus tpu-vm scp "$file" "$name:" --worker=all
)

# What each worker runs, given a folder for this attempt and the command. gcloud runs it again
# whenever SSH drops, so it starts the command only once, apart from the connection, and follows it.
# The command holds the lock until it ends, and so a later one waits for it.
# shellcheck disable=SC2016
WORKER='dir=$1 && shift && mkdir -p aiem-runs
[ -d "$dir" ] || (
  flock -n 9 || { echo "waiting for the command that is still running" >&2; flock 9; }
  mkdir "$dir" 2>/dev/null || exit 0
  rm -f aiem-runs/stopped
  variables=./aiem-env-${dir##*/}
  if [ -f "$variables" ]; then . "$variables"; rm "$variables"; fi
  setsid sh -c "\"\$@\" 9>&- & echo \$! >aiem-runs/pid; wait \$!; echo \$? >$dir/status; rm aiem-runs/pid" \
    sh "$@" >>"$dir/log" 2>&1 </dev/null &
) 9>aiem-runs/lock
touch "$dir/log"
flock aiem-runs/lock true &
tail -n +1 -f -s 0.1 --pid=$! "$dir/log"
[ ! -f aiem-runs/stopped ] || exit 130
exit "$(cat "$dir/status" 2>/dev/null || echo 137)"'

new_attempt() {
  attempt=aiem-runs/$(date +%Y%m%d-%H%M%S)-$RANDOM
  with_retries send_variables
}

start() {
  on_all_workers "$(quote sh -c "$WORKER" sh "$attempt" aiem-venv/bin/aiem "$@" --coordinator auto)"
}

stop() {
  on_all_workers "[ ! -f aiem-runs/pid ] || flock -n aiem-runs/lock true ||
    { touch aiem-runs/stopped && xargs kill <aiem-runs/pid; }"
}

# gcloud gives the first worker's failure, which is 1 also where another worker was killed.
all_ended_by_themselves() { on_all_workers "grep -qx '[012]' $attempt/status"; }

# Sets `ending` to "done", "failed" (it would only recur), "interrupted" or "disconnected".
run_once() {
  local now started=true
  status=0
  if [[ $ending != disconnected ]]; then
    create
    { install && new_attempt; } || { status=$? started=false; }
  fi
  if $started; then start "$@" || status=$?; fi
  if ((status == 0 || status == 130)); then ending="done" && return; fi # 130 follows `stop`
  sleep $((2 * POLL_SECONDS)) # the state lags behind a preemption
  now=$(state)
  if [[ $now != ACTIVE ]]; then
    ending=interrupted
  elif ! $started; then
    if ((status == 255)); then ending=interrupted; else ending=failed; fi
  elif ((status == 255)); then
    ending=disconnected
  elif all_ended_by_themselves; then
    ending=failed
  else
    ending=interrupted
  fi
}

keep_running() {
  local restart ending="" status
  for ((restart = 0; restart <= restarts; restart++)); do
    run_once "$@"
    if [[ $ending == "done" || $ending == failed ]]; then break; fi
    echo "$name: $ending with status $status" >&2
  done
  # All that the run made is in the bucket. After a lost connection it may still be running.
  if [[ $ending != "done" && $ending != disconnected && " $*" =~ \ --workdir[\ =]gs:// ]] && $created; then
    trap - EXIT
    echo "$name: giving up, and deleting the pod" >&2
    delete
  fi
  return "$status"
}

created=false
case $action in
  run) new_attempt && start "$@" ;;
  keep-running)
    $dry_run || trap 'echo "$name costs money until: $(quote "$0" delete --name "$name" --zone "$zone" ${project:+--project "$project"})" >&2' EXIT
    keep_running "$@"
    ;;
  *) "$action" ;;
esac

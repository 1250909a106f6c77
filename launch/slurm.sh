#!/usr/bin/env bash
# Submits an aiem command to Slurm. Before its time is up, the job saves and queues itself again.
#
#   launch/slurm.sh [--dry-run] [--warning SECONDS] [--restarts N] SBATCH_OPTION... -- train ...
#
#   --warning   how long before the time limit to start saving (default 300)
#   --restarts  the most times that the job queues itself again (default 50)
#
# Other options go to sbatch. The tasks of a node share its GPUs equally, as in
#   --nodes=4 --ntasks-per-node=8 --gpus-per-node=8 --cpus-per-task=8 --time=4:00:00
# AIEM names the program (default: aiem). It, and every path, must be the same on all nodes.
set -euo pipefail

# What the job runs. Slurm starts a copy of this file, with no common.sh beside it.
if [[ ${1-} == --in-job ]]; then
  restarts=$2 time_is_up=false
  shift 2
  # Without --batch or --full, scancel signals every task and leaves this shell alone.
  trap 'time_is_up=true; scancel --signal=TERM "$SLURM_JOB_ID" || true' USR1
  # Some Slurm releases do not pass --cpus-per-task from sbatch on to srun.
  srun --kill-on-bad-exit=1 ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
    "$@" --coordinator auto &
  pid=$!
  while kill -0 "$pid" 2>/dev/null; do wait "$pid" || true; done # a signal ends a wait early
  wait "$pid" && status=0 || status=$?
  # Slurm itself requeues after preemption or a node's failure, and scancel must stay final.
  if $time_is_up && ((status != 0 && ${SLURM_RESTART_COUNT:-0} < restarts)); then
    echo "Time is nearly up: queueing job $SLURM_JOB_ID again" >&2
    scontrol requeue "$SLURM_JOB_ID"
  fi
  exit "$status"
fi

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

warning=300 restarts=50 options=(--job-name=aiem)
while (($#)) && [[ $1 != -- ]]; do
  taken=1
  case ${1%%=*} in
    -h | --help) usage && exit ;;
    --dry-run) dry_run=true ;;
    --warning) option_value "$@" && warning=$value ;;
    --restarts) option_value "$@" && restarts=$value ;;
    *) options+=("$1") ;;
  esac
  shift "$taken"
done
require_number --warning "$warning"
require_number --restarts "$restarts"
(($# > 1)) || fail "give aiem's arguments after --"
shift

run sbatch "${options[@]}" --requeue --open-mode=append "--signal=B:USR1@$warning" \
  "$0" --in-job "$restarts" "${AIEM:-aiem}" "$@"

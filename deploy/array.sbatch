#!/bin/bash
# One part of a run in each task of a SLURM job array. The nodes share only the store.
#
#   sbatch --array=0-99 deploy/array.sbatch SOURCE STORE [flags of regionmill run]
#
# Submit it where `regionmill` is on the PATH. Submit it again to resume.
#
#SBATCH --job-name=regionmill
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=1500M
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=regionmill-%A_%a.log
set -euo pipefail

if [[ -z ${SLURM_ARRAY_TASK_ID:-} ]]; then
    echo "array.sbatch: submit this as an array, such as: sbatch --array=0-99 ..." >&2
    exit 2
fi
# The array's size is the number of parts, so a few chosen tasks would do other shards than before.
parts=$SLURM_ARRAY_TASK_COUNT
if ((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1 != parts)); then
    echo "array.sbatch: --array must be one whole range; finished shards are skipped" >&2
    exit 2
fi

part=$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN))
exec regionmill run --part "$part/$parts" --workers "$SLURM_CPUS_PER_TASK" --quiet "$@"

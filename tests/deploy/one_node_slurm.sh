#!/bin/bash
# Run a command beside a one-node SLURM, and wait for the jobs that it submits. Files go in the
# current folder. Call this in new network, UTS and PID namespaces: then loopback is all there is,
# and the daemons end with it.
set -euo pipefail
[[ $$ == 1 ]] || { echo "call this through unshare" >&2; exit 2; }
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # SLURM resolves no name on a host that has only 127.0.0.1
hostname localhost
mkdir -p slurm/{state,spool}
export SLURM_CONF=$PWD/slurm/slurm.conf
cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$PWD/slurm/munge
StateSaveLocation=$PWD/slurm/state
SlurmdSpoolDir=$PWD/slurm/spool
SlurmctldPidFile=$PWD/slurm/controller.pid
SlurmdPidFile=$PWD/slurm/node.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=test Nodes=localhost Default=YES State=UP
CONF
mungekey --keyfile=slurm/munge.key
munged --force --key-file="$PWD/slurm/munge.key" --socket="$PWD/slurm/munge" --origin=127.0.0.1 \
    --pid-file="$PWD/slurm/munge.pid" --log-file="$PWD/slurm/munge.log" \
    --seed-file="$PWD/slurm/munge.seed"
slurmctld -D > slurm/controller.log 2>&1 &
slurmd -D > slurm/node.log 2>&1 &
for _ in $(seq 60); do
    if [[ $(sinfo --noheader --format=%T 2> /dev/null) == idle ]]; then
        "$@"
        while [[ $(squeue --noheader) ]]; do sleep 0.5; done
        exit
    fi
    sleep 1
done
echo "SLURM did not start" >&2
exit 77

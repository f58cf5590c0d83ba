#!/usr/bin/env bash
# Runs a command beside a one-node Slurm of its own, on loopback: slurm.sh COMMAND...
# It needs root, and Debian's slurmctld, slurmd, slurm-client and munge.
set -euo pipefail
home=$(mktemp -d) && chmod 755 "$home"
export SLURM_CONF="$home/slurm.conf"
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home
SlurmdSpoolDir=$home
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=1
PartitionName=all Nodes=node Default=YES
END
trap 'scancel --partition=all || true; kill $(jobs -p); wait; rm -rf "$home"' EXIT
(umask 077 && head -c 128 /dev/urandom >"$home/munge.key")
munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
    --pid-file="$home/munge.pid" --seed-file="$home/munge.seed" >"$home/munged.log" 2>&1 &
until [ -S "$home/munge.socket" ] || ! kill -0 $!; do sleep 0.1; done
slurmctld -D >"$home/slurmctld.log" 2>&1 &
slurmd -D -N node >"$home/slurmd.log" 2>&1 &
until [ "$(sinfo --noheader --format=%t 2>/dev/null)" = idle ]; do
    [ $SECONDS -lt 60 ] || { tail "$home"/*.log; exit 1; }
    sleep 0.5
done
"$@"

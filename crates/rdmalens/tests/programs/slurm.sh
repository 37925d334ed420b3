#!/bin/bash
# slurm.sh SCRIPT [LINES]: runs SCRIPT beside a Slurm of one node, which has room for eight tasks.
# LINES are added to its slurm.conf.
# It must be the first process of new network, mount and process namespaces, which end with it.
set -euo pipefail

mount -t tmpfs none /run
hostname batch1
echo '127.0.0.1 localhost batch1' >/run/hosts
mount --bind /run/hosts /etc/hosts
ip link set lo up
# The resolver gives no IPv4 address to a machine that has only loopback.
ip link add spare type veth peer other
ip address add 192.0.2.1/24 dev spare
mkdir /run/state /run/spool

export SLURM_CONF=/run/slurm.conf
cat >$SLURM_CONF <<END
ClusterName=test
SlurmctldHost=batch1
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=batch1 CPUs=8
PartitionName=all Nodes=batch1 Default=YES State=UP
${2-}
END
slurmctld -D >/run/log 2>&1 &
slurmd -D >>/run/log 2>&1 &
for _ in $(seq 300); do
  [[ $(sinfo --noheader --format %t 2>/dev/null) == idle ]] && break
  sleep 0.1
done
[[ $(sinfo --noheader --format %t) == idle ]] || { cat /run/log >&2; exit 1; }

eval "$1"

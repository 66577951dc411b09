#!/usr/bin/env bash
# Starts a Slurm of one node, on loopback only and with no systemd, and exports SLURM_CONF for the tests.
# It needs Debian or Ubuntu, and root or sudo. Sourcing it again changes nothing.

export SLURM_CONF=/var/tmp/looparena-slurm/slurm.conf

start_slurm() (
  set -euo pipefail
  home=$(dirname "$SLURM_CONF")
  as_root=(env)
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  is_up() { [ -f "$SLURM_CONF" ] && [[ $(timeout 5 sinfo -h -p main -o %T 2>/dev/null) =~ ^(idle|mixed|allocated)$ ]]; }
  is_up && return

  if [ ! -x /usr/sbin/slurmctld ] || [ ! -x /usr/sbin/slurmd ] || ! command -v sbatch >/dev/null; then
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends slurm-wlm munge >/dev/null
  fi
  "${as_root[@]}" install -d -m 755 "$home" "$home/state" "$home/spool"
  # The tests count on the small MaxArraySize, and on `main` preempting `spare`.
  # cred_expire is how long a requeued job waits.
  "${as_root[@]}" tee "$SLURM_CONF" >/dev/null <<CONF
ClusterName=looparena
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
MaxArraySize=4
NodeName=localhost NodeAddr=127.0.0.1 CPUs=32
PartitionName=main Nodes=localhost Default=YES PriorityTier=2 PreemptMode=OFF
PartitionName=spare Nodes=localhost PriorityTier=1
CONF
  [ -f "$home/munge.key" ] || "${as_root[@]}" /usr/sbin/mungekey --keyfile "$home/munge.key"
  munge --no-input --socket "$home/munge.socket" >/dev/null 2>&1 ||
    "${as_root[@]}" /usr/sbin/munged --force --key-file "$home/munge.key" --socket "$home/munge.socket" \
      --pid-file "$home/munged.pid" --log-file "$home/munged.log" --seed-file "$home/munged.seed"
  "${as_root[@]}" SLURM_CONF="$SLURM_CONF" /usr/sbin/slurmctld -c
  "${as_root[@]}" SLURM_CONF="$SLURM_CONF" /usr/sbin/slurmd -c -N localhost
  for _ in $(seq 60); do
    is_up && return
    sleep 0.5
  done
  "${as_root[@]}" tail -n 20 "$home"/*.log >&2
  return 1
)

start_slurm

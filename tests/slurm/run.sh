#!/usr/bin/env bash
# Starts a real one-node Slurm on loopback, and runs check.py's sweeps on it.
# Needs root, and Debian or Ubuntu to install Slurm.
# Usage: tests/slurm/run.sh [BIN_DIRECTORY]
set -euo pipefail

bin=$(realpath "${1:-$(dirname "$0")/../../.venv/bin}")
check=$(realpath "$(dirname "$0")/check.py")
if [ "$(id -u)" != 0 ]; then
    echo "slurmd starts jobs as root: use sudo, in a container or a disposable machine." >&2
    exit 2
fi
export PATH="$bin:$PATH:/usr/sbin"
if ! command -v slurmctld >/dev/null || ! command -v slurmd >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        munge slurm-client slurmctld slurmd >/dev/null
fi

work_directory=$(mktemp -d)
chmod 755 "$work_directory"
cd "$work_directory"
mkdir state spool
export SLURM_CONF="$work_directory/slurm.conf"
daemons=()
clean_up() {
    status=$?
    timeout 10 scancel --me --full --signal=KILL 2>/dev/null || true
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    if [ "$status" = 0 ]; then rm -rf "$work_directory"; else echo "The logs are in $work_directory" >&2; fi
}
trap clean_up EXIT

host=$(hostname -s)
read -r controller_port node_port < <(python -c "
import socket
servers = [socket.create_server(('127.0.0.1', 0)) for _ in range(2)]
print(*(server.getsockname()[1] for server in servers))")
cat >"$SLURM_CONF" <<CONF
ClusterName=hpo
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/munge
AuthInfo=socket=$work_directory/munge.socket,cred_expire=10
SlurmUser=root
StateSaveLocation=$work_directory/state
SlurmdSpoolDir=$work_directory/spool
SlurmctldPidFile=$work_directory/slurmctld.pid
SlurmdPidFile=$work_directory/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
KillWait=10
MinJobAge=3600
MaxArraySize=2
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=8192 State=UNKNOWN
PartitionName=main Nodes=ALL Default=YES State=UP
CONF

mungekey --create --keyfile munge.key
munged --foreground --force --socket "$work_directory/munge.socket" --key-file "$work_directory/munge.key" \
    --pid-file "$work_directory/munged.pid" --seed-file "$work_directory/munged.seed" >munged.log 2>&1 &
daemons+=($!)
for _ in $(seq 50); do [ -S munge.socket ] || sleep 0.1; done
slurmctld -D >slurmctld.log 2>&1 &
daemons+=($!)
slurmd -D >slurmd.log 2>&1 &
daemons+=($!)

python "$check"

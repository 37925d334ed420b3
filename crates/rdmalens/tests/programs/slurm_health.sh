#!/bin/bash
# Tries the health check and the prolog of packaging/slurm under a real Slurm. It needs curl,
# python3 and rdmalens on the PATH, and the namespaces that slurm.sh needs.
set -euo pipefail

self=$(readlink -f "$0")
scripts=$(readlink -f "${self%/*}/../../../../packaging/slurm")

# slurmd must have these lines when it starts, so this script has slurm.sh call it again.
if [[ ${1-} != inside ]]; then
  exec "${self%/*}/slurm.sh" "${self@Q} inside" "
HealthCheckProgram=\"$scripts/health-check\"
Prolog=\"$scripts/prolog\"
PrologFlags=Alloc
SchedulerParameters=nohold_on_prolog_fail,batch_sched_delay=0"
fi

cd /run
fail() {
  { echo "$1"; scontrol show node; scontrol show job; tail -n 30 /run/log; } >&2
  exit 1
}
node() { sinfo --noheader --format '%T %E' | sed -E 's/^drain(ed|ing)\*?/drain/'; }
is() { [[ $(node) == "$1" ]]; }
expect() { is "$1" || fail "line ${BASH_LINENO[0]}: the node is '$(node)', and should be '$1'"; }
await() {
  local end=$((SECONDS + 30))
  until "$@"; do
    ((SECONDS < end)) || fail "line ${BASH_LINENO[0]}: waited in vain for: $*"
    sleep 0.05
  done
}

# The scripts read /etc/rdmalens/watch.env, which must not be this machine's own.
cp -a /etc /run/etc
mount --bind /run/etc /etc
mkdir -p /etc/rdmalens
ask() {
  printf '%s\n' 'RDMALENS_OPTIONS=--json touch /run/injected' "SLURM_CONF=$SLURM_CONF" \
    "${1:+RDMALENS_METRICS=\"127.0.0.1:$1\"}" >/run/watch.env
  mv /run/watch.env /etc/rdmalens/watch.env
}
real() { ask ''; }
absent() { ask 18523; }
mock() {
  printf '%s\n' "$@" >/run/next
  mv /run/next /run/answer
  ask 18522
}

# No machine has this many rails, so the real watch gives 503 wherever the test runs.
rdmalens watch --metrics 127.0.0.1:18521 --expect-ports 200 >>/run/log 2>&1 &
python3 - 2>>/run/log <<'END' &
import http.server, socketserver

class Answer(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = open("/run/answer", "rb").read().split(b"\n", 1)
        self.send_response(int(status))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass

socketserver.TCPServer(("127.0.0.1", 18522), Answer).serve_forever()
END
mock 200 'ok: 8 rails up'
await curl -so /dev/null 127.0.0.1:18522
await curl -so /run/reasons 127.0.0.1:18521/healthz
more=$(($(wc -l </run/reasons) - 1))
first=$(head -n 1 /run/reasons)
((more == 0)) || first+=", and $more more"
real_drain="drain rdmalens: $first (automatic)"

# Run by hand, a script has ended before we look, which shows that it changed nothing. Nothing
# listens at the proxy's address.
bare() { env -i SLURMD_NODENAME=batch1 http_proxy=http://127.0.0.1:18523 "$@" 2>>/run/log; }
check() { bare "$scripts/health-check" || fail "line ${BASH_LINENO[0]}: the health check failed"; }
ln -s "$scripts/prolog" /run/50-rdmalens
prolog() { bare /run/50-rdmalens; }

# No verdict neither drains the node, nor stops a job, nor puts the node back.
no_verdict_leaves() {
  for answer in absent 'mock 500 unknown' 'mock 200 another-server'; do
    $answer
    check
    prolog || fail "the prolog failed after: $answer"
    expect "$1"
  done
}
no_verdict_leaves 'idle none'
real
check
expect "$real_drain"
no_verdict_leaves "$real_drain"

# Our own reason follows the verdict. It stays text, on one line of bounded length.
mock 503 'a is down [link-down] (last seen 5 s ago, held for 9 min more)' 'b is down' 'c is down'
check
expect 'drain rdmalens: a is down [link-down], and 2 more (automatic)'
# shellcheck disable=SC2016
odd='$(touch /run/injected) `touch /run/injected` "; State=DOWN * \n %s '
mock 503 "$odd"$'\e'"$(printf 'x%.0s' {1..500})"
check
long="$odd?$(printf 'x%.0s' {1..500})"
expect "drain rdmalens: ${long:0:160} (automatic)"
[[ ! -e /run/injected ]] || fail 'text was run as a command'

# An administrator's reason stays, even one that was made from ours.
for reason in 'new cable' 'rdmalens: a is down (automatic), cable ordered'; do
  scontrol update NodeName=batch1 State=DRAIN Reason="$reason"
  real
  check
  prolog && fail 'the prolog passed an unhealthy node'
  mock 200 'ok: 8 rails up'
  check
  expect "drain $reason"
done
scontrol update NodeName=batch1 State=UNDRAIN
await is 'idle none'

# From here on slurmd runs the scripts. A job starts on a healthy node.
timeout 30 srun true || fail 'a job did not run on a healthy node'
await is 'idle none'

# On an unhealthy one it goes back to the queue, not held, and the reason is ours.
real
job=$(sbatch --parsable --output /dev/null --wrap 'touch /run/started')
is_requeued() { [[ $(scontrol --oneliner show job "$job") == *JobState=PENDING*Restarts=1* ]]; }
await is_requeued
[[ $(squeue --noheader --jobs "$job" --format %Q) != 0 ]] || fail 'the job is held'
[[ ! -e /run/started ]] || fail 'the job started on an unhealthy node'
expect "$real_drain"
scancel "$job"

# The periodic check puts that node back, and drains it again. It is turned on only now, since it
# would have got ahead of the steps above.
mock 200 'ok: 8 rails up'
echo HealthCheckInterval=1 >>"$SLURM_CONF"
scontrol reconfigure
await is 'idle none'
real
await is "$real_drain"

#!/usr/bin/env bash
# Starts a cluster on this machine: ZooKeeper (Debian's package `zookeeper`), one Nimbus and three supervisors.
# Ctrl-C stops it. Run it again on the same folder, and its topologies resume.
#
#   examples/cluster.sh [FOLDER]
#
# TINE names the binary, and ZOOKEEPER_JAR and ZOOKEEPER_PORT the ZooKeeper. Nimbus takes TINE_HTTP, TINE_PG and so on.
set -euo pipefail

tine=${TINE:-tine}
jar=${ZOOKEEPER_JAR:-/usr/share/java/zookeeper.jar}
port=${ZOOKEEPER_PORT:-2181}
export TINE_HTTP=${TINE_HTTP:-127.0.0.1:8080}

fail() {
    echo "error: $*" >&2
    exit 1
}

command -v "$tine" >/dev/null || fail "cannot find $tine; put it on PATH, or set TINE"
[[ -f $jar ]] || fail "cannot find $jar; install the package zookeeper, or set ZOOKEEPER_JAR"
! (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null || fail "port $port is in use; set ZOOKEEPER_PORT to another"

umask 077
mkdir -p "${1:-tine-cluster}"
folder=$(cd "${1:-tine-cluster}" && pwd)
[[ -s $folder/token ]] || echo "${TINE_TOKEN:-$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')}" >"$folder/token"
TINE_TOKEN=$(<"$folder/token")
export TINE_TOKEN

started=()
stop() {
    trap '' INT TERM HUP
    for ((at = ${#started[@]} - 1; at >= 0; at--)); do
        kill "${started[at]}" 2>/dev/null && wait "${started[at]}" 2>/dev/null || true
    done
}
trap stop EXIT
trap 'exit 0' INT TERM HUP

# start NAME WORDS COMMAND...: runs the command, and waits until it has printed the words.
start() {
    local log=$folder/$1.log words=$2
    : >"$log"
    # In a process group of its own, so that Ctrl-C reaches only this script, which stops ZooKeeper last.
    set -m
    "${@:3}" </dev/null >>"$log" 2>&1 &
    set +m
    started+=($!)
    until [[ -z $words ]] || grep --quiet --fixed-strings "$words" "$log"; do
        kill -0 "${started[0]}" 2>/dev/null || fail "ZooKeeper has ended: $(<"$folder/zookeeper.log")"
        kill -0 $! 2>/dev/null || fail "$1 has ended: $(<"$log")"
        sleep 0.1
    done
}

cat >"$folder/zoo.cfg" <<END
tickTime=2000
clientPortAddress=127.0.0.1
clientPort=$port
dataDir=$folder/zookeeper
admin.enableServer=false
autopurge.purgeInterval=1
END
start zookeeper '' java -Xmx256m -cp "$jar" org.apache.zookeeper.server.ZooKeeperServerMain "$folder/zoo.cfg"
joining=(--zookeeper "127.0.0.1:$port" --storage "file://$folder/storage")
for node in node-1 node-2 node-3; do
    start $node 'has joined' "$tine" supervisor "${joining[@]}" --state "$folder/$node"
done
start nimbus 'serving HTTP' "$tine" nimbus "${joining[@]}"

cat <<END
A cluster of three nodes is running, with its logs in $folder. In another terminal:

  export TINE_SERVER=http://$TINE_HTTP TINE_TOKEN=\$(cat ${folder@Q}/token)
  $tine submit examples/wordcount.sql -n 3 -p input="\$PWD/examples/data/sentences.txt"
  $tine call words 'cat dog the man'
  $tine ui

Ctrl-C stops it.
END
wait

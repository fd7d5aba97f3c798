# shellcheck shell=bash
# ZooKeeper, of which the tests start their own instances, and `ip`, with which one of them cuts a node off.
debian zookeeper iproute2
if ((EUID != 0)); then
    echo "skipping the test that cuts a node off: only root can make network namespaces" >&2
    set -- "$@" --skip cluster::partition
fi

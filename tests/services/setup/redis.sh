# shellcheck shell=bash
# Redis 7 or later. The tests start their own instances.
command -v redis-server >/dev/null || debian redis-server

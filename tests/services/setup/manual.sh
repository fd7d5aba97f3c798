# shellcheck shell=bash
# The manual's commands use these, and psql.
debian curl jq

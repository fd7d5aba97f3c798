# shellcheck shell=bash
# openssl makes a certificate, and curl checks it.
if ! { command -v openssl && command -v curl; } >/dev/null; then
    apt-get update --quiet && apt-get install --quiet --yes openssl curl
fi

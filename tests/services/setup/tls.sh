# shellcheck shell=bash
# openssl makes a certificate, and curl checks it.
debian openssl curl

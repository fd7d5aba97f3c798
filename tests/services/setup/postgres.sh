# shellcheck shell=bash
# The PostgreSQL server, and openssl to make its certificates.
debian postgresql openssl

# shellcheck shell=bash
# The executable that a test submits to a cluster.
cargo build --locked --workspace --example cluster_words

"""Tine's benchmarks. Start them with `bench/run`."""

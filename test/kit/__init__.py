"""Servers, brokers and witnesses, for the tests and the benchmarks."""

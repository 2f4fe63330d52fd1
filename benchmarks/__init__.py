"""Benchmarks of probjax against its peers."""

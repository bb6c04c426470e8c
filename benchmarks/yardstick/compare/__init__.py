"""Compares the library with its peers. scripts/compare runs it."""

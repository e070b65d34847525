"""Whole jobs: run, reproduce and sweep."""

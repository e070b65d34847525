"""The Result, its tables and its folder on disk."""

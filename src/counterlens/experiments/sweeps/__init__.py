"""The parts of a sweep: its grid, one cell, its folder, and the two ways to run cells."""

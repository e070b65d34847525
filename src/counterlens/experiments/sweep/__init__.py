"""A grid of runs over languages, seeds and architectures, which resumes where it stopped."""

import lazy_loader

# Loaded on first use: workers and schedulers import this package only to unpickle a cell.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

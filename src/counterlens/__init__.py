"""Does this transformer keep a counter, where, and does it use it?"""

import lazy_loader

# The public names are listed in __init__.pyi and load on first use, so `--help` needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Fast, exact, differentiable grammar learning on PyTorch.

The names are listed in __init__.pyi, and load on first use, so that the command line starts without torch.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

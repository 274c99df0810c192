"""Class-independent object regions (ranked masks and boxes) for large image corpora."""

import lazy_loader

__version__ = "0.2.0"

# The public names stand in __init__.pyi, where editors see them. Each loads on first use, so that
# reading a store imports neither Dask nor ONNX Runtime.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Train, measure and search image embedding models.

`__init__.pyi` lists the public names. Each is imported at first use, so that `import nearkin` and
`nearkin --help` do not wait for PyTorch.
"""

import lazy_loader

from nearkin.version import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Train, measure and search image embedding models.

`__init__.pyi` lists the public names. Each is imported at first use, so that `import nearkin` and
`nearkin --help` do not wait for PyTorch.
"""

import lazy_loader

from nearkin import installation as _installation
from nearkin.version import __version__ as __version__

_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = _installation.explaining_missing_packages()(_import_name)

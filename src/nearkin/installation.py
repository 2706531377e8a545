"""What to install for a job that this installation cannot do.

nearkin-runtime is this same source without PyTorch and the packages that only learning needs.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from nearkin.errors import InputError, needs_extra

LEFT_OUT_OF_RUNTIME = frozenset(
    {
        *("cloudpickle", "huggingface_hub", "matplotlib", "networkx", "onnxscript", "scipy"),
        *("sklearn", "timm", "tomli_w", "torch", "torchvision"),
    }
)
_NEEDS_PYTORCH = (
    "This needs PyTorch, which nearkin-runtime leaves out. It only enrols, identifies, searches "
    "and serves, with ONNX models from `nearkin export`. For the rest, run in the clone of "
    "nearkin: pip uninstall nearkin-runtime && pip install ."
)


class MissingPackage(InputError, ModuleNotFoundError):
    """The message says how to get it."""


@contextmanager
def explaining_missing_packages() -> Iterator[None]:
    """Around a public entry that may import what the runtime lacks. It also decorates."""
    try:
        yield
    except MissingPackage:
        raise
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package in LEFT_OUT_OF_RUNTIME:
            raise MissingPackage(_NEEDS_PYTORCH) from None
        if package == "pyarrow":
            task = "Reading Parquet, or a gallery of version 1,"
            raise MissingPackage(needs_extra(task, "parquet")) from None
        if package == "psycopg":
            raise MissingPackage(needs_extra("A gallery in PostgreSQL", "postgres")) from None
        raise

"""Compiles every kernel, with one of two decorators, and caches the results on disk."""

import hashlib
import logging
import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import platformdirs
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

# The cache rests on private names of Numba. If one of them is gone, every run compiles its kernels afresh.
try:
    from numba.core.caching import FunctionCache
    from numba.core.runtime import rtsys
except ImportError:
    FunctionCache = rtsys = object
_CAN_CACHE = hasattr(FunctionCache, "_load_overload") and hasattr(rtsys, "initialize")


# The triple, the CPU's name and its features, after any NUMBA_CPU_NAME or NUMBA_CPU_FEATURES.
TARGET: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles or loads a kernel would wait for that thread for good.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an entry point: it releases the GIL and is cached on disk."""
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    if _CAN_CACHE and hasattr(compiled, "_cache") and (folder := _cache_folder()):
        # Numba reads the setting once, here, so other packages' caches do not move.
        theirs = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(folder)
        try:
            # Numba has no public way to give a function another kind of cache.
            compiled._cache = _ForgivingCache(function)  # noqa: SLF001
        finally:
            numba.config.CACHE_DIR = theirs
    return cast(Function, compiled)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a part of a kernel. It cannot allocate, and so pays for no reference counts."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(forceinline=True, error_model="numpy", **options)(function))


@cache
def _cache_folder() -> Path | None:
    """Return the folder for compiled code, or None if it cannot be written to.

    Numba's own cache key misses edits to a callee and the bounds-check setting, so the folder's name covers them.
    """
    digest = hashlib.sha256(repr((TARGET, numba.__version__, numba.config.BOUNDSCHECK)).encode())
    for source in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(source.read_bytes())
    folder = Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("evermeans"), digest.hexdigest()[:16])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


@cache
def _announce_compiling() -> None:
    logging.getLogger("evermeans").info("compiling for this CPU; later runs start at once")


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    """Keeps compiled code on disk, so that damage or a full disk costs a compilation, never the run."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached code for these argument types, or None if it must be compiled."""
        try:
            # The base class would first import all that Numba can compile, a third of the time to start.
            rtsys.initialize(context)
            found = self._load_overload(signature, context)
        except (OSError, EOFError, pickle.UnpicklingError):
            found = None
            with suppress(OSError):
                self.flush()
        # Two first runs at once can file one signature's code under another's name.
        if found is not None and found.signature.args == signature:
            return found
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Write newly compiled code to the cache, if that can be done."""
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(signature, compiled)

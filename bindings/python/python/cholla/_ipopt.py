"""Where the library for Ipopt lies."""

import errno
import sys
from pathlib import Path

_NAMES = {"win32": "cholla_ipopt.dll", "darwin": "libcholla_ipopt.dylib"}


def ipopt_library() -> str:
    """The path of the library that lets an unchanged Ipopt solve its linear systems with cholla.

    Give Ipopt the options `linear_solver="ma97"` and `hsllib=cholla.ipopt_library()`. The library is not HSL's code: it
    only answers to the names that Ipopt looks for. It needs no Python, so it also serves an Ipopt in another process.
    """
    path = Path(__file__).absolute().with_name(_NAMES.get(sys.platform, "libcholla_ipopt.so"))
    # Ipopt may crash on a path that it cannot load.
    if not path.is_file():
        raise FileNotFoundError(errno.ENOENT, "this build of cholla has no library for Ipopt; use a wheel", str(path))
    return str(path)

"""The systems that the package runs on."""

import sys


def require_linux() -> None:
    if sys.platform != "linux":
        raise ImportError(
            f"tf_databuf runs on Linux only, but this system is {sys.platform}. "
            "Use a Linux container, or WSL 2 on Windows."
        )

"""The Deedbox client: its API, SDK and command line.

The SDK loads grpcio, so it is imported only when one of its names is first used.
"""

from deedbox.api import VERSION as __version__
from deedbox.api import DeedboxError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from deedbox.sdk import AsyncRun, AsyncSandbox, Client, Entry, Output, Remote, Result, Run, Sandbox

__all__ = [
    "AsyncRun",
    "AsyncSandbox",
    "Client",
    "DeedboxError",
    "Entry",
    "Output",
    "Remote",
    "Result",
    "Run",
    "Sandbox",
    "__version__",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'deedbox' has no attribute {name!r}")
        from deedbox import sdk

        return getattr(sdk, name)

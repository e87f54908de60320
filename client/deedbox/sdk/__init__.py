"""The Python SDK: `from deedbox import Client`.

Trusts: the user's own daemon, or a remote one whose certificate the given authority signed.
Guarantees: what Deedbox refuses or fails to do raises DeedboxError. A command that fails does not.
"""

from deedbox.sdk.client import Client
from deedbox.sdk.remote import Remote
from deedbox.sdk.runs import Output, Result, Run

__all__ = ["Client", "Output", "Remote", "Result", "Run"]

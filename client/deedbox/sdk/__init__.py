"""The Python SDK: `from deedbox import Client, Sandbox`.

Trusts: the user's own daemon, or a remote one whose certificate the given authority signed.
Guarantees: what Deedbox refuses or fails to do raises DeedboxError. A command that fails does not.
"""

from deedbox.sdk.async_sandbox import AsyncRun, AsyncSandbox
from deedbox.sdk.client import Client
from deedbox.sdk.remote import Remote
from deedbox.sdk.runs import Output, Result, Run
from deedbox.sdk.sandbox import Entry, Sandbox

__all__ = ["AsyncRun", "AsyncSandbox", "Client", "Entry", "Output", "Remote", "Result", "Run", "Sandbox"]

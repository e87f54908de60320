"""Sends coding agents' commands through Deedbox: their hook protocols, and installing the hooks.

`agent` says what must be known of an agent, and a module for each says it. `hooks` answers a call, with
`routing` for a shell command and `tool_checks` for the other tools. `install` edits the settings.

Trusts: the agent's own process to call its hooks and to obey them. It does not trust what the model wrote.
Guarantees: a tool call that cannot be checked is blocked, and an ask or a deny never becomes an allow.
File and fetch tools act on the host after the check, so that check is a tripwire.
"""

"""The agents' dialects: their rule files, their verdicts on text, and the faults in their rules. No I/O.

Trusts: nothing. A rule file and a command's text may both be hostile.
Guarantees: a file that cannot be read whole, or is past a limit, is refused and never skipped.
"""

"""`deedbox report`: sums up the log, or exports of it, as text, Markdown, JSON or one HTML page.

Trusts: nothing in a deed or an export.
Guarantees: in every format, what a run did stays text. Nothing here decides a deed.
"""

"""The wall around files: the warden makes each change itself, at the place that it judged.

Begin with `wall`, which answers each call, and `attempt`, where a write is decided. `finding`, `opening` and
`changing` are the steps of an attempt.

Trusts: `FilePolicy`, and that a descriptor keeps its place. It trusts no path, link or file of a run's.
Guarantees: a change is made only where it was judged, and an error on the way fails the call.
"""

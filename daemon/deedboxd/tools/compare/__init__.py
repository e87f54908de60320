"""`deedbox compare`: sets the agents' rules beside what commands really do, and says what to change.

Trusts: the wardens' throwaway views. Commands, hooks and rules may be hostile.
Guarantees: whatever it runs has no network and changes no file, and it writes no rule file itself.
"""

"""`deedbox allow`: what a person is offered, and what their yes changes.

Begin with `offers`, which says what a word would grant, and `granting`, which stores it.

Trusts: that its caller speaks for the person. Every path, host and held change in it is hostile text.
Guarantees: what is granted or applied is what was shown. A grant holds a real path, and stays under the
administrator's ceiling.
"""

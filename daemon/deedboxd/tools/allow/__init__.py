"""`deedbox allow`: what a person is offered, and what their yes changes."""

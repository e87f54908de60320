"""Turns a run's system calls into deeds, and answers them."""

"""Tries commands in a throwaway view, and sets the rules' verdicts beside what they did."""

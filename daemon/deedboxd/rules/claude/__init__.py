"""Claude Code's permission rules."""

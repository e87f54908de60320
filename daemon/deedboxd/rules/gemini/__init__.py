"""Gemini CLI's policies."""

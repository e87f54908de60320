"""Reports: a summary of runs, from the log or from exports, as text, Markdown, JSON or a page."""

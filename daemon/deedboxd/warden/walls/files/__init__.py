"""The wall around files: the warden makes each change itself, at the place that it judged."""

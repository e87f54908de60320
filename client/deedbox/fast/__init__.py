"""The quick-starting path of runs and hooks, which imports neither grpcio nor protobuf."""

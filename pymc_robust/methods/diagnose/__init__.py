"""`diagnose`: how far off each plain interval is. It runs the engine, but makes no refit."""

"""The parts of `compare.py`: what is timed, on which tables, beside whom, and how it is shown."""

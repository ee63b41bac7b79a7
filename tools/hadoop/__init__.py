"""What `compare_hadoop.py` runs: its cases, and the Java and Maven files for Hadoop."""

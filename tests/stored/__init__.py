"""What earlier releases stored, and what they stored it from. `write.py` explains how to add to it."""

from pathlib import Path

STORED = Path(__file__).parent

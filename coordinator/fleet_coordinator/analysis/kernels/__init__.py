"""Compares two GPU traces, whether a run recorded them or a user gave them to `fleet diff`."""

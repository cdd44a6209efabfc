"""The code that runs inside the measured process. It needs only Python 3.6's standard library, and imports little."""

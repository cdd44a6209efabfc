"""What runs inside the measured process: Python 3.6 and its standard library, with as few imports as will do."""

"""What a trial says: its printed text, the metrics in that text, and the probe's reports."""

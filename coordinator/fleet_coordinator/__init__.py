"""From a spec to stored evidence, and from that to verdicts. A private library inside the `fleet` process."""

__version__ = "0.1.0"

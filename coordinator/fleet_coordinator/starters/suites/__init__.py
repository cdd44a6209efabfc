"""The part of `fleet init` that writes a spec for a pytest or asv suite."""

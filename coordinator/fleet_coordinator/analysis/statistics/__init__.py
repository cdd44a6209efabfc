"""Turns samples into verdicts, and decides which cells need another round."""

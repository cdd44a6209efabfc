"""Turns results into terminal lines and JSON documents. `wording` holds the text that reports share."""

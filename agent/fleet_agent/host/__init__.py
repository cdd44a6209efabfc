"""The machine that the agent runs on: its facts, fleet's folders and file cache, and the locks that guard them."""

"""What `--json` prints for a run. The fields are a contract: add to them, but rename and remove nothing.

Other commands build their small documents beside their terminal text, and print them with `encoding`.
"""

"""The JSON that `--json` prints. Its fields are a contract: add to them, but rename and remove nothing."""

"""The files that a trial sends back: kernel traces, and the files that the spec asks to `collect`."""

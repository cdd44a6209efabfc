"""The file formats of traces. Each reader fills `traces.events`, and `perfetto` writes those events out again."""

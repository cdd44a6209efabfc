from importlib_metadata import entry_points


def plugins(group):
    return sorted(point.name for point in entry_points().get(group, ()))


def build():
    return lambda: [plugins(group) for group in ("babel.extractors", "ledger.readers", "ledger.writers")]

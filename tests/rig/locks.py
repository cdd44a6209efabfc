"""Lock files for small wheels."""

from tests.rig.wheels import sha256


def pylock(wheels, base=None):
    """With `base`, the files are named by URLs below it, and otherwise by their paths."""
    text = 'lock-version = "1.0"\ncreated-by = "tests"\n'
    for wheel in wheels:
        name, version = wheel.name.split("-")[:2]
        url = f"{base}/{wheel.name}" if base else wheel.as_uri()
        text += f'[[packages]]\nname = "{name}"\nversion = "{version}"\n'
        text += f'wheels = [{{ url = "{url}", hashes = {{ sha256 = "{sha256(wheel)}" }} }}]\n'
    return text

"""The manual's first investigation, as it stands in its page."""

from tests.rig.manual import blocks, shell


def test_the_first_investigation_ends_in_a_proven_cause_and_a_report(fleet):
    fleet.write("parse.py", *blocks("first-investigation.md", "python"))
    done = shell(fleet, "".join(blocks("first-investigation.md", "sh")))
    assert done.returncode == 0, done.stderr
    assert "because tomli is 2.0.1 and not 2.2.1" in (fleet.folder / "issue.md").read_text()
    assert (fleet.folder / "evidence.fleet").exists()

"""Reading environment files and folders into listings."""

import hashlib
import json
import re
import textwrap

import pytest

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.environments.files import read_listing
from fleet_coordinator.spec.environments.platforms import platform_of
from fleet_proto.conda_names import bare_channel
from fleet_proto.privacy.secrets import Secrets
from tests.rig.builds import write_files
from tests.rig.paths import DATA

FILES = DATA / "environments"
LINUX = platform_of("linux-64", "3.11.7")
PIP = {"numpy": "2.2.6", "tiny": "1.10", "tiny-speedups": "0.3+cpu"}
CONDA = ["libblas==3.9.0=31_h59b9bed_openblas", "numpy==2.2.6=py311h5d046bc_0", "python==3.11.7=hab00c5b_1_cpython"]
COMMIT = "0123456789abcdef0123456789abcdef01234567"


def sample(name):
    return (FILES / name).read_text()


def read(folder, text, name="theirs.txt"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_listing(folder / name)


def versions(listing, platform=LINUX):
    return {entry.name: entry.version for entry in listing.pip(platform)}


def specs(listing, subdir="linux-64"):
    return [entry.spec for entry in listing.conda(subdir)] if listing.conda else None


def sources(listing):
    return {entry.name: entry.request.source.text for entry in listing.pip(LINUX) if entry.request.source}


@pytest.mark.parametrize(
    ("name", "form", "extent"),
    [
        ("pip-freeze.txt", "pip freeze", "list"),
        ("requirements.txt", "pip freeze", "list"),
        ("pip-list.txt", "pip list", "list"),
        ("pip-list.json", "pip list", "list"),
        ("uv-1.lock", "uv.lock", "lock"),
        ("pylock.toml", "pylock.toml", "lock"),
        ("poetry.lock", "poetry.lock", "lock"),
        ("poetry-1.1.lock", "poetry.lock", "lock"),
    ],
)
def test_pips_forms_are_known_by_content_and_agree(tmp_path, name, form, extent):
    listing = read(tmp_path, sample(name))
    assert (listing.form, listing.pip_extent, listing.conda, versions(listing)) == (form, extent, None, PIP)


@pytest.mark.parametrize(
    ("name", "form", "extent"),
    [
        ("conda-list.txt", "conda list", "list"),
        ("conda-list.json", "conda list", "list"),
        ("micromamba-list.txt", "conda list", "list"),
        ("conda-export.txt", "conda list --export", "list"),
        ("exported.yml", "environment.yml", "list"),
        ("conda-explicit.txt", "conda list --explicit", "lock"),
        ("conda-lock.yml", "conda-lock.yml", "lock"),
    ],
)
def test_condas_forms_are_known_by_content_and_agree(tmp_path, name, form, extent):
    listing = read(tmp_path, sample(name))
    assert (listing.form, listing.conda_extent, specs(listing)) == (form, extent, CONDA)
    assert versions(listing) == {"tiny": "1.10"}


@pytest.mark.parametrize("name", ["requirements.txt", "uv-1.lock", "pylock.toml", "poetry.lock", "poetry-1.1.lock"])
def test_markers_choose_by_system_and_python(name):
    on_windows = versions(read_listing(FILES / name), platform_of("win-64", "3.10.4"))
    assert on_windows == PIP | {"numpy": "2.0.2", "colorama": "0.4.6"}


PASTINGS = {
    "crlf and bom": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "issue": lambda text: f"Here is mine:\n<details><summary>list</summary>\n\n```text\n{text}```\n</details>\nThanks!",
    "quoted": lambda text: textwrap.indent(f"```\n{text}```\n", "> ", lambda _: True),
    "indented": lambda text: textwrap.indent(text, "    "),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "prompts": lambda text: f"(base) $ conda list\n{text}(base) ada@box:~/work$ ",
    "powershell": lambda text: f"PS C:\\work> python -m pip freeze\n{text}PS C:\\work>",
    "notices": lambda text: f"WARNING: Ignoring invalid distribution\n{text}\n[notice] A new release of pip is out\n",
}


@pytest.mark.parametrize("pasting", PASTINGS)
@pytest.mark.parametrize("name", sorted(path.name for path in FILES.iterdir()))
def test_a_pasted_file_reads_like_the_clean_one(tmp_path, name, pasting):
    def summary(listing):
        return listing.form, versions(listing), specs(listing), listing.settings, listing.pip_extent, listing.python

    assert summary(read(tmp_path, PASTINGS[pasting](sample(name)))) == summary(read_listing(FILES / name))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a==1\nb==2\n...\nz==3\n", "line 3: the list is shortened"),
        ("a==1\nb==2\na==3\n", "line 3: a is 3 here, and 1 on line 1"),
        ("a==1\nb=2\nc==3\n", "line 2: `b=2` is not a requirement"),
        ("a==1 b==2\n", "line 1: `a==1 b==2` is not a requirement"),
        ("a==1 ; linux\n", "line 1: `linux` is not a marker"),
        ("a==1\n-r base.txt\n", "line 2: it includes base.txt"),
        ("a==1\n-r theirs.txt\n", "line 2: -r lines lead back"),
        ("```\na==1\n```\nand mine:\n```\na==2\n```\n", "line 5: a second block"),
        ("a==1\n```\nb==1\n```\n", "line 1: this package stands outside"),
        ("Package Version Latest Type\na 1 2 wheel\n", "line 1: this lists only outdated"),
        ("Package Version\na 1 b 2\n", "line 2: `a 1 b 2` is not a row"),
        (sample("conda-list.txt") + "zlib 1.3\n", "line 8: `zlib 1.3` is not a row"),
        (sample("conda-list.txt") + "numpy 1.0 py_0\n", "line 8: numpy is 1.0 py_0 here"),
        (sample("conda-explicit.txt").replace("1" * 32, "111"), "line 5: the hash of libblas"),
        (sample("conda-explicit.txt").replace("linux-64/numpy", "osx-64/numpy"), "line 6: numpy is for osx-64"),
        ("dependencies:\n\t- numpy\n", "line 2: broken YAML"),
        ("dependencies:\n  - numpy\n    - scipy\n", "line 2: the next line is indented further"),
        ("dependencies:\n  - pip:\n  - tiny==1\n", "line 2: `pip:` has no packages"),
        ("dependencies:\n  - a\ndependencies:\n  - b\n", "line 3: `dependencies` stands twice"),
        ("chanels: [a]\ndependencies: [b]\n", "line 1: conda does not know the key `chanels`"),
        ("dependencies:\n  - numpy scipy\n", "line 2: `numpy scipy` is not a conda package"),
        (sample("uv-1.lock").rpartition("[[package]]")[0], "tiny-speedups is needed, and the lock has none"),
        (sample("uv-1.lock").replace('version = "0.4.6"', "version = 4"), "line 5: this is not as uv writes it"),
        (sample("poetry.lock").replace('"legacy"', '"other"'), "line 45: `other` is not a type of source"),
        (sample("poetry.lock").partition("[metadata]")[0], "cut short"),
        ("a==1\n<<<<<<< HEAD\nb==1\n=======\nb==2\n>>>>>>> main\n", "line 2: a merge conflict"),
        ("Dear all,\nit is slow.\n", "line 1: this starts no environment file"),
        ("# nothing\n", "lists no packages"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_faulty_file_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"theirs\.txt.*{re.escape(message)}") as refusal:
        versions(read(tmp_path, text))
    assert refusal.value.hint


def test_a_list_that_went_through_grep_is_partial(tmp_path):
    assert read(tmp_path, "$ pip freeze | grep torch\ntorch==2.3.0\n").pip_extent == "wishes"


def test_a_written_environment_keeps_ranges_selectors_and_variables():
    listing = read_listing(FILES / "environment.yml")
    assert specs(listing) == ["python=3.10", "numpy>=2,<3", "libblas=*=*mkl", "scipy"]
    assert specs(listing, "osx-arm64")[2:] == ["appnope", "scipy"]
    assert specs(listing, "win-64")[2:] == ["pywin32", "scipy"]
    assert [(each.version, each.channel, each.line) for each in listing.conda("linux-64")[:2]] == [
        ("", "", 6),
        ("", "conda-forge", 7),
    ]
    assert (listing.conda_extent, listing.pip_extent) == ("wishes", "wishes")
    assert listing.channels == ("conda-forge", "nodefaults")
    assert listing.settings == {
        "extra_index_urls": ["https://example.org/simple"],
        "env": {"OMP_NUM_THREADS": "4", "PRICE": "$$5"},
    }


def test_a_pip_section_starts_its_paths_at_the_file(tmp_path):
    write_files(tmp_path, {"more/base.txt": "six>=1\n", "setup.py": ""})
    listing = read(tmp_path, "dependencies:\n  - pip:\n    - -r file:more/base.txt\n    - -e .\n")
    assert (listing.conda, versions(listing)) == (None, {"six": "", str(tmp_path): ""})


def test_condas_locks_keep_hashes_and_refuse_another_platform():
    explicit, lock = read_listing(FILES / "conda-explicit.txt"), read_listing(FILES / "conda-lock.yml")
    hashes = [(entry.md5, entry.sha256) for entry in explicit.conda("linux-64")]
    assert hashes == [("1" * 32, ""), ("", "a" * 64), ("", "b" * 64)]
    assert specs(lock, "osx-arm64") == ["python==3.12.1=h0_cpython"]
    assert lock.pip(LINUX)[0].files[0].sha256 == "c" * 64
    for listing in (explicit, lock):
        with pytest.raises(InputError, match="none for linux-aarch64"):
            listing.conda("linux-aarch64")


def test_hashes_files_and_indexes_are_kept():
    numpy = read_listing(FILES / "requirements.txt").pip(LINUX)[0]
    assert (numpy.request.requirements, numpy.request.hashes, numpy.line) == (
        ("numpy==2.2.6",),
        {"a" * 64, "b" * 64},
        4,
    )
    for name in ("uv-1.lock", "poetry.lock", "poetry-1.1.lock"):
        numpy, _, speedups = read_listing(FILES / name).pip(LINUX)
        assert [(each.filename, each.sha256) for each in numpy.files] == [("numpy-2.2.6-py3-none-any.whl", "a" * 64)]
        assert speedups.files[0].filename == "tiny_speedups-0.3+cpu-py3-none-any.whl"
        assert speedups.index == "https://example.org/simple"


def test_a_freeze_from_another_machine_says_what_is_not_here(tmp_path):
    text = f"""\
        certifi @ file:///croot/certifi_1700/work/certifi
        numpy @ file:///home/conda/feedstock_root/work/dist/numpy-2.2.6-cp311-cp311-linux_x86_64.whl#sha256={"a" * 64}
        # Editable install with no version control (mine==0.1)
        -e /home/ada/mine
        -e git+https://example.org/tool.git@{COMMIT}#egg=tool
        pkg-resources==0.0.0
    """
    listing = read(tmp_path, text)
    assert (versions(listing), listing.pip_extent) == ({"certifi": "", "numpy": "2.2.6", "tool": ""}, "wishes")
    assert sources(listing) == {"tool": f"tool @ git+https://example.org/tool.git@{COMMIT}"}
    assert listing.omitted == {"mine": "0.1"}
    assert re.search(r"line 4: mine 0\.1.*numpy \(line 2\).*certifi \(line 1\)", " ".join(listing.omissions))


def test_editable_projects_in_tables(tmp_path):
    write_files(tmp_path, {"my lib/setup.py": ""})
    site = "/venv/lib/python3.11/site-packages"
    for table in (
        f"Package Version Editable project location\na 1\nlib 2 {tmp_path}/my lib\n",
        f"Package Version Editable project location Location Installer\na 1 {site} uv\n"
        f"lib 2 {tmp_path}/my lib {site} pip",
    ):
        assert sources(read(tmp_path, table)) == {"lib": f"lib @ {tmp_path}/my lib"}
    listing = read(tmp_path, sample("conda-list.txt") + "lib 2 dev_0 <develop>\nold 3 <pip>\n")
    assert (listing.omitted, versions(listing)) == ({"lib": "2"}, {"tiny": "1.10", "old": "3"})


def test_uv_follows_the_files_beside_its_lock(tmp_path):
    pyproject = '[project]\nname = "demo"\n[tool.uv]\ndefault-groups = ["docs"]\n'
    write_files(tmp_path, {"pyproject.toml": pyproject, ".python-version": "3.12\n"})
    text = sample("uv-1.lock").replace("virtual =", "editable =")
    listing = read(tmp_path, text)
    assert (versions(listing), listing.python) == ({"demo": "0.1", "numpy": "2.2.6", "sphinx": "8.0"}, "3.12")
    with pytest.raises(InputError, match=r"for Python >=3\.10, and not for 3\.9"):
        listing.pip(platform_of("linux-64", "3.9"))
    write_files(tmp_path, {"pyproject.toml": pyproject.replace("demo", "other"), ".python-version": "3.8\n"})
    listing = read(tmp_path, text)
    assert (versions(listing), listing.omitted, listing.python) == (PIP, {"demo": "0.1"}, "")


def test_uv_tests_conflicting_groups_as_extras(tmp_path):
    text = sample("uv-1.lock").replace("python_full_version < '3.11'", "extra == 'group-4-demo-dev'")
    text = text.replace("python_full_version >= '3.11'", "extra != 'group-4-demo-dev'")
    assert versions(read(tmp_path, text))["numpy"] == "2.0.2"


@pytest.mark.parametrize(
    "text",
    [
        'version = 1\nrequires-python = ">=3"\n[manifest]\nrequirements = [{ name = "a" }]\n[[package]]\nname = "a"\n'
        f'source = {{ git = "https://example.org/a?subdirectory=py&rev=main#{COMMIT}" }}',
        'lock-version = "1.0"\n[[packages]]\nname = "a"\n'
        f'vcs = {{ type = "git", url = "https://example.org/a", commit-id = "{COMMIT}", subdirectory = "py" }}',
        '[[package]]\nname = "a"\nversion = "1"\npython-versions = "*"\n[package.source]\ntype = "git"\n'
        f'url = "https://example.org/a"\nresolved_reference = "{COMMIT}"\nsubdirectory = "py"\n[metadata]',
    ],
    ids=["uv", "pylock", "poetry"],
)
def test_a_locked_commit_becomes_a_source(tmp_path, text):
    assert sources(read(tmp_path, text)) == {"a": f"a @ git+https://example.org/a@{COMMIT}#subdirectory=py"}


def test_an_old_poetry_lock_takes_its_roots_from_the_project(tmp_path):
    assert "colorama, numpy" in read(tmp_path, sample("poetry-1.1.lock")).omissions[0]
    write_files(
        tmp_path, {"pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.10"\ncolorama = "*"\ntiny = "^1"'}
    )
    listing = read(tmp_path, sample("poetry-1.1.lock"))
    assert (list(versions(listing)), listing.omissions) == (["colorama", "numpy", "tiny"], ())


def test_a_dump_gives_condas_builds_unless_pip_replaced_them(tmp_path):
    listing = read_listing(FILES / "collect-env.txt")
    assert specs(listing) == ["mkl==2023.1.0=h213fc3f_46344", "pytorch==2.3.0=py3.11_cuda12.1_0", "python==3.11.7"]
    assert versions(listing) == {"numpy": "2.2.6", "torchvision": "0.18.0+cu121"}
    assert (listing.pip_extent, listing.conda_extent, listing.machine["GPU"]) == ("wishes", "wishes", "NVIDIA A100")
    in_venv = read(tmp_path, sample("collect-env.txt").replace("torch==2.3.0", "torch==2.5.1"))
    assert (in_venv.conda, in_venv.python, versions(in_venv)["torch"]) == (None, "3.11.7", "2.5.1")
    assert "another environment" in in_venv.omissions[0]


def test_a_comment_about_pytorch_makes_no_dump(tmp_path):
    assert versions(read(tmp_path, "# PyTorch version: 2.3.0\n" + sample("pip-freeze.txt"))) == PIP


def installed(name, version, installer="pip", **direct_url):
    folder = f"lib/python3.11/site-packages/{name}-{version}.dist-info"
    files = {f"{folder}/METADATA": f"Name: {name}\nVersion: {version}\n", f"{folder}/INSTALLER": installer}
    return files | ({f"{folder}/direct_url.json": json.dumps(direct_url)} if direct_url else {})


def test_a_venv_gives_its_releases_and_sources(tmp_path):
    files = {"pyvenv.cfg": "version = 3.11.7\n", "lib-source/setup.py": ""} | installed("tiny", "1.10")
    files |= installed("lib", "2", url=(tmp_path / "lib-source").as_uri(), dir_info={"editable": True})
    files |= installed("gone", "3", url="file:///gone/gone-3-py3-none-any.whl", archive_info={})
    write_files(tmp_path, files)
    listing = read_listing(tmp_path)
    assert (listing.form, listing.python, listing.pip_extent, listing.conda) == ("venv", "3.11.7", "list", None)
    assert versions(listing) == {"gone": "3", "lib": "2", "tiny": "1.10"}
    assert sources(listing) == {"lib": f"lib @ {tmp_path}/lib-source"}


def test_a_conda_prefix_tells_its_own_packages_from_pips(tmp_path):
    files = installed("tiny", "1.10")
    # conda's build of `kept` names pip as its installer, and pip has installed `again` over conda's.
    for name, recorded in (("kept", b"pip"), ("again", b"conda")):
        files |= (own := installed(name, "1"))
        paths = [{"_path": path, "sha256": hashlib.sha256(recorded).hexdigest()} for path in own]
        record = {"name": name, "version": "1", "build": "0", "url": f"https://example.org/c/linux-64/{name}-1-0.conda"}
        files[f"conda-meta/{name}-1-0.json"] = json.dumps(record | {"files": list(own), "paths_data": {"paths": paths}})
    write_files(tmp_path, files)
    listing = read_listing(tmp_path)
    assert (listing.conda_extent, specs(listing)) == ("lock", ["again==1=0", "kept==1=0"])
    assert versions(listing) == {"again": "1", "tiny": "1.10"}
    with pytest.raises(InputError, match="neither a venv nor a conda environment"):
        read_listing(tmp_path / "lib")


def test_secrets_stay_in_urls_and_out_of_messages(tmp_path):
    text = sample("conda-explicit.txt").replace(
        "https://example.org/conda", "https://ada:pw42@example.org/t/tk42/conda"
    )
    assert "ada:pw42@example.org/t/tk42/" in read(tmp_path, text).conda("linux-64")[0].url
    for faulty in (text.replace(".conda#1", ".con#1"), "a==1\nb @ hg+https://ada:pw42@example.org/t/tk42/b\n"):
        with pytest.raises(InputError) as refusal:
            read(tmp_path, faulty)
        assert "example.org" in refusal.value.message
        assert "42" not in refusal.value.message


@pytest.mark.parametrize(
    ("url", "bare"),
    [
        ("https://me:a/b@conda.example.org/own", "https://conda.example.org/own"),
        ("https://conda.example.org/t/token", "https://conda.example.org"),
        ("https://conda.example.org/api/t/token/own/", "https://conda.example.org/api/own"),
        ("/srv/t/own/channel", "/srv/t/own/channel"),
    ],
)
def test_a_channel_loses_its_login_and_token_and_nothing_else(url, bare):
    assert bare_channel(url) == bare


@pytest.mark.parametrize(
    ("url", "is_masked"),
    [
        ("https://example.org/t/tk4242/private/linux-64/a-1-0.conda", True),
        ("https://example.org/conda/t/tk4242/private", True),
        ("https://forum.example.org/t/tk4242/1234", False),
        ("file:///srv/t/tk4242/private", False),
    ],
)
def test_a_channels_token_is_masked_however_short_it_is(url, is_masked):
    secrets = Secrets("salt")
    masked = secrets.mask_urls(url)
    assert ("tk4242" not in masked, secrets.reveal(masked)) == (is_masked, url)

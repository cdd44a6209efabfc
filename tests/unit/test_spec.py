"""Layers, the matrix and --set, and the refusal of bad specs."""

import codecs
import textwrap
from dataclasses import replace

import pytest

from fleet_coordinator.errors import InputError
from fleet_coordinator.planning.plans import make_plan, unlocked_cell
from fleet_coordinator.planning.preview import Preview
from fleet_coordinator.spec.load import load_spec
from fleet_coordinator.spec.settings.projects import Project
from fleet_coordinator.spec.spec import wheel_choices
from fleet_proto.errors import FleetError
from fleet_proto.privacy.secrets import Secrets

BENCH = 'workload = "bench.py"\n'


@pytest.fixture
def load(tmp_path):
    (tmp_path / "bench.py").touch()

    def load(text, *sets, hosts=(), prefix=BENCH):
        path = tmp_path / "spec.toml"
        path.write_bytes(text if isinstance(text, bytes) else (prefix + textwrap.dedent(text)).encode())
        return load_spec(path, Secrets("salt"), sets, hosts)

    return load


def tables(spec, host="local", arch="x86_64"):
    return [draft.settings.as_table(Secrets("salt")) for draft in spec.cells(host, arch)]


LAYERS = ["", "[arch.x86_64]", "[host.local]", "[variants.v]", "[variants.v.arch.x86_64]", "[variants.v.host.local]"]


@pytest.mark.parametrize("count", range(1, len(LAYERS) + 1))
def test_each_layer_outranks_those_before_it(load, count):
    (table,) = tables(load("\n".join(f"{header}\nthreads = {n}" for n, header in enumerate(LAYERS[:count], 1))))
    assert table["threads"] == count


def test_the_matrix_outranks_variants_and_set_outranks_the_matrix(load):
    text = "[variants.v.host.local]\nthreads = 1\n[matrix]\nthreads = [2, 3]\nparams.size = [10, 20]"
    assert [(t["threads"], t["params"]["size"]) for t in tables(load(text))] == [(2, 10), (2, 20), (3, 10), (3, 20)]
    drafts = load(text, "threads=4").cells("local", "x86_64")
    assert [(draft.matrix, draft.settings.threads) for draft in drafts] == [({"params.size": n}, 4) for n in (10, 20)]


def test_replacements_merge_by_pattern_however_its_dots_are_written(load):
    text = """
        preload = ["host:a.so", "host:b.so"]
        replace_libraries = { "libgomp.so.1" = "host:1", "libm*" = "host:2", libz = "host:3" }
        [variants.v]
        preload = "host:c.so"
        replace_libraries.libgomp.so.1 = "host:4"
        replace_libraries.libz = false
    """
    (table,) = tables(load(text, "replace_libraries.libm*=host:5", "variants.v.replace_libraries.libc++.so=host:6"))
    assert table["preload"] == ["host:c.so"]
    assert table["replace_libraries"] == {"libgomp.so.1": "host:4", "libm*": "host:5", "libc++.so": "host:6"}


def test_libraries_can_be_matrix_axes_which_set_removes(load):
    text = '[matrix]\npreload = [[], "host:a.so"]\nreplace_libraries."libgomp.so.1" = [false, "conda:x=1#y.so"]'
    found = [(t.get("preload"), t.get("replace_libraries")) for t in tables(load(text))]
    assert found == [(p, r) for p in (None, ["host:a.so"]) for r in (None, {"libgomp.so.1": "conda:x=1#y.so"})]
    assert len(tables(load(text, "replace_libraries.libgomp.so.1=host:b.so"))) == 2
    assert len(tables(load(text, "replace_libraries.libgomp=host:b.so"))) == 4


def test_a_spec_that_leaves_nothing_to_run_is_refused(load):
    with pytest.raises(InputError, match="`only` leaves nothing to run on a, b"):
        Preview(load('hosts = ["a", "b"]\nonly = ["local"]'), {}, Secrets("salt")).check_cells()


def test_layers_of_other_hosts_and_architectures_do_not_apply(load):
    spec = load('hosts = ["local", "far"]\n[arch.arm64]\nthreads = 2\n[host.far]\ncpus = "0"')
    assert tables(spec) == [{"workload": "bench.py:build"}]
    assert tables(spec, "far", "aarch64") == [{"workload": "bench.py:build", "threads": 2, "cpus": "0"}]


def test_tables_merge_by_key_and_lists_are_replaced(load):
    (table,) = tables(
        load("""
        env = { A = 1, B = 1.10 }
        params = { shape = { rows = 1, columns = 2 }, sizes = [1, 2] }
        pass_env = ["X"]
        [variants.v]
        env = { A = "two" }
        params = { shape = { rows = 3 }, sizes = [3] }
        pass_env = ["Y"]
        """)
    )
    assert table["env"] == {"A": "two", "B": "1.10"}
    assert table["params"] == {"shape": {"rows": 3, "columns": 2}, "sizes": [3]}
    assert table["pass_env"] == ["Y"]


def test_requirements_and_wheels_merge_by_project_and_replace_each_other(load):
    url = "https://example.org/scikit_learn-1.5.0-py3-none-any.whl"
    first, second, third = tables(
        load(f"""
        requirements = ["NumPy==1.26.4", "Scikit.Learn>=1"]
        [variants.first]
        requirements = ["numpy==2.0.0"]
        [variants.second]
        wheel = "{url}"
        [variants.third]
        wheel = "{url}"
        [variants.third.arch.x86_64]
        requirements = ["scikit-learn==1.4"]
        """)
    )
    assert first["requirements"] == ["numpy==2.0.0", "scikit-learn>=1"]
    assert (second["requirements"], second["wheel"]) == (["numpy==1.26.4"], [url])
    assert (third["requirements"], third.get("wheel")) == (["numpy==1.26.4", "scikit-learn==1.4"], None)


def test_a_model_replaces_a_workload_and_its_defaults_yield_to_the_spec(load):
    plain, model = tables(load('requirements = ["torch==2.3.0"]\n[variants.a]\n[variants.b]\nmodel = "hf_DistilBert"'))
    assert plain["requirements"] == ["torch==2.3.0"]
    assert "workload" not in model
    assert model["requirements"][:2] == ["torch==2.3.0", "numpy"]


@pytest.mark.parametrize(
    ("top", "variant", "env", "unset"),
    [
        ("env.OMP_NUM_THREADS = 1", "threads = 4", None, None),
        ("threads = 4", "env.OMP_NUM_THREADS = 1", {"OMP_NUM_THREADS": "1"}, None),
        ("", "threads = 4\nenv.OMP_NUM_THREADS = 1", {"OMP_NUM_THREADS": "1"}, None),
        ("env.X = 1", 'unset = ["X"]', None, ["X"]),
        ('unset = ["X"]', "env.X = 1", {"X": "1"}, None),
    ],
)
def test_threads_env_and_unset_go_by_the_later_layer(load, top, variant, env, unset):
    (table,) = tables(load(f"{top}\n[variants.v]\n{variant}"))
    assert (table.get("env"), table.get("unset")) == (env, unset)


@pytest.mark.parametrize(
    ("argument", "key", "value"),
    [
        ("params.n=3", "params", {"n": 3}),
        ("params.n=true", "params", {"n": True}),
        ("params.n=[1, 2]", "params", {"n": [1, 2]}),
        ("params.n=float16", "params", {"n": "float16"}),
        ("params.n=1,2", "params", {"n": "1,2"}),
        ("params.n=1 # two", "params", {"n": "1 # two"}),
        ("params.n=2024-01-02", "params", {"n": "2024-01-02"}),
        ("env.A=b=c", "env", {"A": "b=c"}),
        ("env.A=", "env", {"A": ""}),
        ("python=3.10", "python", "3.10"),
        ("cpus=0-1", "cpus", "0-1"),
        ("cpus=0", "cpus", "0"),
        ("env.A=false", "env", {"A": "false"}),
        ("env.A=0x10", "env", {"A": "0x10"}),
        ("requirements=numpy==2.0", "requirements", ["numpy==2.0"]),
    ],
)
def test_set_takes_a_toml_value_or_else_text(load, argument, key, value):
    assert tables(load("", argument))[0][key] == value


def test_set_reaches_measure_and_variants(load):
    spec = load("[variants.a]\n[variants.b]", "measure.budget=1h30m", "baseline=b", "variants.a.threads=2")
    assert (spec.measure.budget_seconds, spec.baseline) == (5400, "b")
    assert [table.get("threads") for table in tables(spec)] == [2, None]


def test_set_refuses_a_misspelt_variant_and_an_empty_host(load):
    with pytest.raises(InputError, match="no variant `nwe`"):
        load("[variants.old]\n[variants.new]", "variants.nwe.threads=2")
    with pytest.raises(InputError, match="cannot be a host's name"):
        load("", hosts=[""])


def test_measure_has_the_contracts_defaults(load):
    measure = load("").measure
    assert (measure.rounds, measure.budget_seconds, measure.timeout_seconds) == (0, 300, 1800)
    assert (measure.margin, measure.unpaired_margin, measure.profile) == (0.03, 0.10, True)


def test_only_keeps_a_variant_to_its_hosts_and_architectures(load):
    spec = load('hosts = ["a", "b"]\n[variants.all]\n[variants.arm]\nonly = ["aarch64"]\n[variants.one]\nonly = "a"')
    assert [draft.variant for draft in spec.cells("a", "x86_64")] == ["all", "one"]
    assert [draft.variant for draft in spec.cells("b", "aarch64")] == ["all", "arm"]


def pairs(spec):
    drafts = spec.cells("local", "x86_64")
    cells = [unlocked_cell(draft, "x86_64", Secrets("")) for draft in drafts]
    names = {cell.id: f"{draft.variant}{draft.point}" for draft, cell in zip(drafts, cells, strict=True)}
    plan = make_plan(spec, "local", drafts, cells)
    return [(pair.kind, pair.primary, names[pair.baseline], names[pair.candidate]) for pair in plan.pairs]


def test_variants_are_compared_at_each_point_and_points_with_the_first(load):
    assert pairs(load('baseline = "b"\n[variants.a]\n[variants.b]\n[matrix]\nthreads = [1, 2]')) == [
        ("variant", True, "b0", "a0"),
        ("variant", True, "b1", "a1"),
        ("matrix", False, "a0", "a1"),
        ("matrix", False, "b0", "b1"),
    ]


def test_matrix_points_are_primary_without_variants(load):
    assert pairs(load("[matrix]\nthreads = [1, 2, 3]")) == [
        ("matrix", True, "default0", "default1"),
        ("matrix", True, "default0", "default2"),
    ]


def test_a_requirements_file_may_have_comments_includes_hashes_and_indexes(load, tmp_path):
    (tmp_path / "base.txt").write_text("--extra-index-url https://example.org/simple\nsix  # why not\n")
    (tmp_path / "all.txt").write_text("# all\n-r base.txt\nnumpy==2.0 \\\n    --hash=sha256:abc\n")
    (draft,) = load('requirements = "all.txt"').cells("local", "x86_64")
    assert draft.settings.as_table(Secrets(""))["requirements"] == ["six", "numpy==2.0"]
    assert draft.settings.requests["numpy"].hashes == {"abc"}
    assert draft.settings.extra_index_urls == ["https://example.org/simple"]


@pytest.mark.parametrize("quote", ["", '"', "'"])
def test_a_requirements_file_may_quote_its_paths(load, tmp_path, quote):
    folder = tmp_path / "my é"
    folder.mkdir()
    (folder / "base reqs.txt").write_text("six")
    (tmp_path / "all.txt").write_text(f"-r {quote}my é/base reqs.txt{quote}\n-f {quote}my é{quote}\n")
    (draft,) = load('requirements = "all.txt"').cells("local", "x86_64")
    assert draft.settings.as_table(Secrets(""))["requirements"] == ["six"]
    assert draft.settings.find_links == [folder.as_uri()]


@pytest.mark.parametrize(
    ("text", "words", "fix"),
    [
        ('[env]\nA = 1\nrequirements = "six"', "line 4: `requirements` stands under [env]", "above that header"),
        ('[variants.b.env]\nworkload = "bench.py"', "`workload` stands under [variants.b.env]", "above that header"),
        ("[variants.b.arch.x86_64.env]\n  threads=2", "`threads` stands under [variants.b.arch", '"threads" = …'),
        ("[matrix.env]\nA = [1, 2]\npython = [3.11, 3.12]", "`python` stands under [matrix.env]", "above"),
        ("[env]\nrounds = 3", "`rounds` stands under [env]", "under [measure]"),
    ],
)
def test_a_setting_that_slipped_under_an_env_header_is_refused(load, text, words, fix):
    with pytest.raises(InputError) as raised:
        load(text)
    assert words in raised.value.message
    assert fix in raised.value.hint


@pytest.mark.parametrize(
    "text",
    [
        'env.model = "x"',
        'env = { model = "x" }',
        '[env]\n"model" = "x"\nTHREADS = 1\nmodel_name = "y"',
        'setup = ["echo $model"]\n[env]\nmodel = "x"',
        'env.model = "x"\n[variants.env]\nthreads = 2\n[params.env]\nname = "CartPole"',
    ],
)
def test_a_variable_may_be_named_like_a_setting(load, text):
    assert tables(load(text))[0]["env"]["model"] == "x"


@pytest.mark.parametrize("encode", [lambda t: codecs.BOM_UTF8 + t.encode(), lambda t: t.encode("utf-16")])
def test_a_spec_saved_on_windows_reads_the_same(load, encode):
    assert tables(load(encode(f"{BENCH}threads = 2\n".replace("\n", "\r\n")))) == tables(load("threads = 2"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-32"])
def test_a_spec_in_another_encoding_is_refused(load, encoding):
    with pytest.raises(InputError, match="not UTF-8 text"):
        load(f"{BENCH}# café\n".encode(encoding))


WHEELS = """wheel = [
    "https://example.org/torch-2.3.0-cp39-cp39-manylinux2014_aarch64.whl",
    "https://example.org/torch-2.3.0%2Bcpu-cp310-cp310-linux_x86_64.whl",
]"""


@pytest.mark.parametrize(("arch", "python", "version"), [("aarch64", "3.9", "2.3.0"), ("x86_64", "3.10", "2.3.0+cpu")])
def test_a_host_gets_the_wheel_that_fits_and_the_python_that_it_needs(load, arch, python, version):
    spec = load(WHEELS)
    ([wheel],), chosen = wheel_choices(spec, spec.cells("local", arch)[0], arch)
    assert (wheel.version, chosen) == (version, python)


def test_a_wheel_for_another_python_is_refused(load):
    spec = load(f'python = "3.12"\n{WHEELS}')
    with pytest.raises(FleetError, match=r"not built for this cell's Python 3\.12"):
        wheel_choices(spec, spec.cells("local", "x86_64")[0], "x86_64")


@pytest.mark.parametrize(
    ("text", "message", "hint"),
    [
        ("thread = 2", "unknown key `thread`", "did you mean `threads`?"),
        ("[variants.a]\nrequirments = []", "variants.a: unknown key `requirments`", "`requirements`"),
        ("[variant.a]", "unknown key `variant`", "`variants`"),
        ("[matrix]\nthreds = [1]", "unknown key `threds`", "`threads`"),
        ("[measure]\nround = 3", "measure.round: unknown key", "`rounds`"),
        ("rounds = 3", "belongs under [measure]", "--set measure.rounds"),
        ("[measure]\nthreads = 3", "does not belong under [measure]", "above the first"),
        ('[variants.a]\nhosts = ["x"]', "belongs at the top level", "above the first"),
        ("OMP_PROC_BIND = 1", "unknown key", "env.OMP_PROC_BIND"),
        ('threads = "many"', 'threads: expected "all" or a whole number', "threads = 4"),
        ("threads = 0", "got the number 0", "threads = 4"),
        ("threads = true", "got true", "threads = 4"),
        ("cpus = 4", "expected a string of CPU numbers", '"0-15"'),
        ('cpus = "3-1"', "expected a string of CPU numbers", '"0-15"'),
        ('env = ["A=1"]', "env: expected a table, but got a list", "env = {"),
        ('env.requirements = ["six"]', "`requirements` does not belong under env", "above that table"),
        ("env.profile = false", "`profile` does not belong under env", "under [measure]"),
        ("env.A = true", "env.A: expected a string or a number", "in quotes"),
        ("params.day = 2024-01-02", "a date", "quotes"),
        ('python = "2.7"', "a Python version from 3.6", '"3.11"'),
        ('[measure]\nbudget = "soon"', "expected a duration", '"5m"'),
        ("[measure]\nmargin = 3", "a fraction between 0 and 1", "0.03"),
        ("[measure]\nmemory = 16", "with its unit", '"16GB"'),
        ('hosts = ["tag:gpu"]', "no saved host has the tag `gpu`", "--tag gpu"),
        ("[matrix]\nthreads = 2", "matrix.threads: expected a list", "[1, 2]"),
        ("[matrix]\nthreads = [2, 2]", "stands twice", "remove"),
        ("\nthreads = \n", "line 3: broken TOML", "quotes"),
        ("name = “x”", "line 2: broken TOML", "curly"),
        ('files = ["data.bin"]', "data.bin does not exist", "spec's folder"),
        ('requirements = "r.txt"', "r.txt does not exist", "spec's folder"),
        ('requirements = ["numpy=1"]', "`numpy=1` is not a requirement", "NAME==1.2"),
        ('wheel = "x-1-py3-none-any.whl"', "does not exist", "paths start at"),
        ('wheel = "https://example.org/latest.zip"', "not a wheel's file name", "NAME-VERSION"),
        ('wheel = "https://example.org/x-1-py3-none-any.whl#sha256=12"', "not a SHA-256", "64"),
        ('wheel = "./"', "is a folder, and not a wheel", 'project = "./"'),
        ('wheel = "https://example.org/x-1.tar.gz"', "is source code", "project = "),
        ('project = "absent"', "absent does not exist", "paths start at"),
        ('project = "bench.py"', "is a file, and no sdist", "the folder"),
        ('project = "x-1-py3-none-any.whl"', "needs no build", "`wheel`"),
        ('project = "ftp://example.org/x"', "cannot build", "a git URL"),
        ('ref = "--all"', "a branch, a tag or a commit", '"main"'),
        ('build.CFLAGS = "-O2"', "unknown key `CFLAGS`", "build.env.CFLAGS"),
        ('build.requires = ["x @ https://example.org/x.zip"]', "cannot take x from a URL", "`find_links`"),
        ("requirements = ['.\\lib']", "does not exist", "separate folders by /"),
        ("requirements = ['./ ; os_name == \"posix\"']", "has a marker", "[arch.NAME]"),
        ('requirements = ["./ --hash=sha256:00"]', "cannot check --hash", "only for an sdist"),
        ('baseline = "olde"\n[variants.old]', "unknown baseline", "`old`"),
        ('[variants.a]\nmodel = "hf_distilbert"', "unknown model", "`hf_DistilBert`"),
        ('[variants.a]\nmodel = "hf_DistilBert"\nparams.batchsize = 1', "no param `batchsize`", "`batch_size`"),
        ('[variants.a]\nmodel = "hf_DistilBert"\nparams.freezing = true', "freezing needs compile", "its params"),
        ('model = "hf_DistilBert"', "both say what to run", "one of them"),
        ("[host.locl]", "unknown host `locl`", "`local`"),
        ("[arch.arch64]", "unknown architecture", "`aarch64`"),
        ('only = ["arch64"]', "unknown host or architecture", "`aarch64`"),
        ("hosts = []", "the list is empty", "name a host"),
        ("```toml", "broken TOML", "remove the code fence"),
        (f"hosts = {[f'h{n}' for n in range(2001)]}", "the limit is 2,000", "several runs"),
        (
            f"hosts = {[f'h{n}' for n in range(21)]}\nmatrix.threads = {[*range(1, 1001)]}",
            "21,000 cells",
            "several runs",
        ),
        ('collect = ["/**/*.log"]', "would search all of a host's files", "name a folder"),
        ('preload = ["x.so"]', "the library x.so does not exist", "host:PATH"),
        ('preload = "https://example.org/x.so"', "cannot take a library from", "conda:SPEC#FILE"),
        ('preload = "conda:jemalloc"', "does not name both a package and a file", "conda:PACKAGE#FILE"),
        ('preload = "conda:other::jemalloc#x.so"', "names a channel", "conda-forge alone"),
        ('preload = "pypi:a b#x.so"', "not a plain requirement", "NAME==1.2"),
        ('replace_libraries = ["host:x.so"]', "expected a table", "libgomp*"),
        ('replace_libraries."/lib/x.so" = "host:x.so"', "not a pattern for a file's name", "no folder"),
        ("replace_libraries.libx.so.1 = 3", "expected a string", '"libx.so.1" = '),
        (f"[matrix]\nparams.a = {list(range(40))}\nparams.b = {list(range(40))}", "1,600 cells", "shrink"),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause_and_the_next_step(load, text, message, hint):
    with pytest.raises(InputError) as caught:
        load(text)
    assert message in caught.value.message
    assert hint in caught.value.hint


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("./lib[fast]", Project("folder", "/lib", extras="[fast]")),
        ("-e lib", Project("folder", "/lib")),
        ('--editable "./lib"', Project("folder", "/lib")),
        ("file:lib#egg=My_Lib", Project("folder", "/lib", name="my-lib")),
        ("-e git+https://e.org/a.git@fix/it#egg=a", Project("git", "https://e.org/a.git", "fix/it", name="a")),
        ("a[x] @ git+ssh://git@e.org/a#subdirectory=py", Project("git", "ssh://git@e.org/a", "", "py", "[x]", "a")),
        ("git@e.org:me/a.git@v1", Project("git", "git@e.org:me/a.git", "v1")),
        ("https://e.org/a-1.tar.gz --hash=sha256:ab", Project("sdist", "https://e.org/a-1.tar.gz", sha256="ab")),
    ],
)
def test_a_requirements_file_names_sources_as_for_pip(load, tmp_path, line, expected):
    (tmp_path / "lib").mkdir()
    (tmp_path / "r.txt").write_text(line)
    (draft,) = load('requirements = "r.txt"').cells("local", "x86_64")
    (source,) = draft.settings.to_build.values()
    assert replace(source, location=source.location.removeprefix(str(tmp_path))) == expected


def test_a_spec_must_say_what_to_run(load):
    with pytest.raises(InputError, match="nothing says what to run"):
        load("threads = 1", prefix="")


@pytest.mark.parametrize(("argument", "message"), [("threads", "KEY=VALUE"), ("thred=1", "--set: unknown key `thred`")])
def test_a_bad_set_is_refused(load, argument, message):
    with pytest.raises(InputError, match=message):
        load("", argument)

"""What counts as a secret, and that masking leaves all else as it is."""

import io
import random
import string
import tarfile
from urllib.parse import unquote, urlsplit

import asyncssh
import pytest

from fleet_coordinator.catalogue.masking import mask_stored_runs
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.placeholders import comparable_copies
from fleet_coordinator.privacy.files import learn_shipped, masked_file
from fleet_coordinator.privacy.settings import masked
from fleet_coordinator.sharing.anonymous import Identifiers
from fleet_coordinator.sharing.contents import holds_credentials, mask_for_input, masked_copy
from fleet_coordinator.spec import toml
from fleet_coordinator.spec.load import load_spec
from fleet_coordinator.spec.overrides import parse_override
from fleet_proto.privacy.private_variables import learn_variables, mask_variables
from fleet_proto.privacy.secret_spans import PLACEHOLDER, is_option_with_secret, query_secrets, with_escaped_login
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import File, Recipe
from fleet_proto.schema.evidence_pb2 import ProcessMap
from fleet_proto.schema.records_pb2 import StoredRun
from fleet_proto.values import map_texts, to_table

LETTERS = string.ascii_letters + string.digits


def random_secrets(count=12):
    chance = random.Random(0)
    kinds = [(LETTERS, 16), (LETTERS, 32), ("0123456789abcdef", 32), (LETTERS + "-_", 24), (string.ascii_lowercase, 24)]
    return ["k" + "".join(chance.choices(letters, k=length)) for letters, length in kinds for _ in range(count)]


@pytest.mark.parametrize(
    "setting",
    [
        'env.PGPASSWORD = "§"',
        'env.WANDB_APIKEY = "§"',
        'env.MYSQL_PWD = "§"',
        'env.GITHUB_PAT = "§"',
        'env.DB = "Server=db;Uid=ada;Pwd=§;"',
        'env.DB = "host=db password=§ port=5432"',
        'env.DB = "postgresql://ada:§@db/sales"',
        'env.DB = "ada:§@tcp(db:3306)/sales"',
        'env.DB = "ada/§@db:1521/sales"',
        'env.PROXY = "ada:§@proxy.example.org:3128"',
        'env.PGPASS = "§"',
        'env.CONFIG = \'{"client_secret": "§"}\'',
        'params.api_key = "§"',
        'params.headers.Authorization = "Bearer §"',
        'params.clients = [{ accessToken = "§" }]',
        'matrix."params.token" = ["§"]',
        'args = ["--token", "§"]',
        'args = ["-v", "--db-password=§"]',
        'args = ["wandb.api_key=§"]',
        'args = "--hf-token §"',
        "command = \"curl -H 'X-Api-Key: §' -u ada:§ localhost\"",
        'variants.a.host.b.wrap = ["env", "API_TOKEN=§"]',
        'setup = ["docker login -u ada -p § registry"]',
        'wheel = "https://example.org/a-1-py3-none-any.whl?private_token=§"',
        'find_links = ["https://example.org/w/?sv=2022&sig=§&se=2030"]',
        'requirements = ["a @ https://example.org/a.whl?X-Amz-Signature=§#sha256=00"]',
        'index_url = "https://ada:x/§@example.org/simple"',
        'index_url = "https://ada:1234/§@example.org"',
        'index_url = "http://ada:1234/§@127.0.0.1:8080"',
        'index_url = "https://§@example.org/simple"',
    ],
)
def test_a_secret_in_a_spec_is_masked_and_comes_back_exactly(setting):
    for secret in random_secrets():
        secrets, document = Secrets("salt"), toml.loads(setting.replace("§", secret))
        clean = masked(document, secrets)
        assert secret not in repr(clean)
        assert map_texts(clean, secrets.reveal) == document
        assert masked(clean, Secrets("salt")) == clean
        assert secret not in secrets.mask(f"refused {secret}.")


@pytest.mark.parametrize(
    ("setting", "secret"),
    [
        ('env.GHTOKEN = "§"', "9f86d081884c7d659a2feaa0c55ad015"),
        ('params.openaikey = "§"', "9f86d081884c7d659a2feaa0c55ad015"),
        ('env.MYSQLPWD = "§"', "swordfish"),
        ('args = ["--token", "§"]', "48291377"),
        ('env.NODE = "https://example.org/v3/§"', "9f86d081884c7d659a2feaa0c55ad015"),
        ('args = ["--ping", "https://example.org/§/start"]', "5bf66975-d4c7-4bf5-bcc8-b8d8a82ea278"),
        ('env.CHAT = "https://example.org/bot1234:§/send"', "AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw"),
    ],
)
def test_a_secret_that_needs_both_its_place_and_its_form_is_masked(setting, secret):
    secrets, document = Secrets("salt"), toml.loads(setting.replace("§", secret))
    clean = masked(document, secrets)
    assert secret not in repr(clean) + secrets.mask(f"refused {secret}.")
    assert map_texts(clean, secrets.reveal) == document


def test_a_number_that_is_a_secret_comes_back_as_a_number():
    secrets = Secrets("salt")
    clean = masked({"params": {"passcode": 90210417}}, secrets)
    assert "90210417" not in repr(clean)
    assert map_texts(clean, secrets.reveal) == {"params": {"passcode": 90210417}}


@pytest.mark.parametrize(
    "setting",
    [
        "env = { MAX_TOKEN = 1024, KEY_SIZE = 2048, TOKENIZERS_PARALLELISM = 'false', HF_TOKEN = '${MY_TOKEN}' }",
        "env = { SORT_KEY = 'name', TOKEN_FILE = '/run/token', OPT_PASS = 'inline' }",
        "params = { key = 'user_id', max_new_tokens = 128, eos_token = '</s>', num_keys = 100000, passes = 3 }",
        "args = ['--max-tokens', '512', '--key', 'price', '--no-auth', '--tokenizer', 'bert-base-uncased']",
        "command = 'sort --key=2 -u data.txt | head -n 5'",
        "requirements = ['a @ git+ssh://git@example.org/a.git@v1.0', 'b @ git+https://example.org/b.git@main']",
        "requirements = ['a @ git+http://forge:3000/a.git@v1.0', 'b @ git+http://forge/b.git@1.2.3']",
        "params.url = 'https://example.org/data.csv?download=true&page=2'",
        "env.INDEX = 'https://example.org/5dea2b8c0f4e1a9b3c7d6e5f4a3b2c1d0e9f8a7b/simple'",
        "env.DATA = 'https://example.org/9f86d081884c7d659a2feaa0c55ad015/train.csv'",
        "env = { CACHEKEY = '9f86d081884c7d659a2feaa0c55ad015', HOTKEY = 'ctrl-c', BYPASS = 'cache' }",
        "args = ['--token', '50256', 'library/python:3.12@sha256:12ab', 'ada@db:22', 'ssh://ada@db:22']",
        "params.revision = '5dea2b8c0f4e1a9b3c7d6e5f4a3b2c1d0e9f8a7b'",
    ],
)
def test_an_ordinary_setting_stays_as_it_is(setting):
    assert masked(toml.loads(setting), Secrets("salt")) == toml.loads(setting)


@pytest.mark.parametrize("value", ["1024", "size", "password", "12345678", "tokenizer"])
def test_a_plain_password_leaves_code_and_figures_whole(value):
    secrets = Secrets("salt")
    masked({"env": {"DB_PASSWORD": value}}, secrets)
    code = """
        size, count = 1024, 12345678
        token = tokenizer(text, pad_token="<pad>")
        password = config["password"]
        rows.sort(key=lambda row: row["size"])
        API_KEY = os.environ["API_KEY"]
        TOKEN_VARIABLE, SECRET_KEY = "HF_TOKEN", "AWS_SECRET_ACCESS_KEY"
        headers = {"Authorization": "Bearer " + token, "X-Api-Key": f"{API_KEY}"}
        url = f"https://{user}:{password}@example.org/search?q=fleet&token={token}"
        link = re.compile(r"https?://[-a-zA-Z0-9@:%_+.~#?&/=]+")
        """
    assert masked_file("job.py", code, secrets) == code
    log = "1024 tokens in 0.12345678 s; sizes: 3; tokenizers 0.15; key: 7; pass: 2\n"
    assert secrets.mask(log) == log


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("job.py", 'client = Client(api_key="§")'),
        ("job.py", 'os.environ.setdefault("WANDB_APIKEY", "§")'),
        ("job.py", 'connect("postgresql://ada:§@db.example.org/sales")'),
        ("run.sh", "export PGPASSWORD=§"),
        ("run.sh", "serve --token §"),
        ("settings.yaml", "database:\n  password: §\n"),
        ("settings.json", '{"auth": {"access_token": "§"}}'),
        ("requirements.txt", "--index-url https://ada:§@example.org/simple"),
    ],
)
def test_a_secret_in_a_shipped_file_is_masked(path, text):
    for secret in random_secrets():
        assert secret not in masked_file(path, text.replace("§", secret), Secrets("salt"))


@pytest.mark.parametrize("token", ["AKIA{upper:.16}", "glpat-{mixed:.20}", "xoxb-1234-5678-{mixed:.24}", "hf_{mixed}"])
def test_a_services_token_is_known_without_a_name(token):
    mixed = "".join(random.Random(1).choices(LETTERS, k=34))
    token = token.format(mixed=mixed, upper=mixed.upper())
    assert masked_file("job.py", f'login("{token}")', Secrets("salt")).startswith('login("<secret:')


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        *((path, "x", True) for path in (".env", "a/.env.local", ".envrc", ".netrc", ".pgpass", ".aws/credentials")),
        *((path, "x", True) for path in ("netrc", "ci.netrc", ".netrc.bak", ".pgpass~")),
        ("signing.json", '{"kty": "OKP", "x": "11qY", "d": "nWGx"}', True),
        ("jwks.json", '{"keys": [{"kty": "OKP", "x": "11qY"}]}', False),
        ("keys.txt", f"# created: today\nAGE-SECRET-KEY-1{'Q' * 58}\n", True),
        ("netrc.py", "x", False),
        ("server.pem", "-----BEGIN ENCRYPTED PRIVATE KEY-----\nMIIF\n", True),
        ("login", "PuTTY-User-Key-File-3: ssh-ed25519\n", True),
        ("ca.pem", "-----BEGIN CERTIFICATE-----\nMIIF\n", False),
        ("keys.py", 'HEADER = "-----BEGIN PRIVATE KEY-----"', False),
        *((path, "x", False) for path in ("id_rsa.pub", "secrets.py", "tokens.txt", "environment.yml")),
    ],
)
def test_a_file_of_credentials_is_known_by_its_name_or_its_content(tmp_path, path, text, expected):
    (tmp_path / "hash").write_text(text)
    assert holds_credentials(File(path=path, sha256="hash", size=len(text)), tmp_path) == expected


@pytest.mark.parametrize(
    ("algorithm", "form"),
    [("ssh-rsa", "pkcs1-der"), ("ecdsa-sha2-nistp256", "pkcs1-der"), ("ssh-ed25519", "pkcs8-der")],
)
def test_a_binary_private_key_is_known_and_its_public_key_is_not(tmp_path, algorithm, form):
    key = asyncssh.generate_private_key(algorithm)
    key.write_private_key(tmp_path / "private", form)
    key.write_public_key(tmp_path / "public", "pkcs8-der")
    held = [holds_credentials(File(path="a.der", sha256=name), tmp_path) for name in ("private", "public")]
    assert held == [True, False]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_secrets_are_found_in_files_saved_on_windows(tmp_path, encoding):
    def saved(path, text):
        size = (tmp_path / path).write_bytes(f"\ufeff{text}\r\n".encode(encoding))
        return File(path=path, sha256=path, size=size)

    assert holds_credentials(saved("server.pem", "-----BEGIN PRIVATE KEY-----\r\nMIIF"), tmp_path)
    secrets = Secrets("salt")
    learn_shipped([saved(".pgpass", "localhost:5432:sales:ada:Zq7xwKp3mv")], tmp_path, secrets)
    mask = mask_for_input(saved("notes.txt", "café Zq7xwKp3mv"), secrets)
    (tmp_path / "copies").mkdir()
    copy = masked_copy(tmp_path / "notes.txt", tmp_path / "copies", [mask])
    assert copy.read_bytes().decode(encoding) == f"\ufeffcafé {secrets.placeholder('Zq7xwKp3mv')}\r\n"


@pytest.mark.parametrize(("content", "is_kept"), [(b"harmless", True), (b"Zq7xwKp3mv", False)])
def test_binary_data_that_starts_like_utf_16_is_still_searched(tmp_path, content, is_kept):
    secrets, path = Secrets("salt"), tmp_path / "audio.pcm"
    secrets.hide("Zq7xwKp3mv")
    path.write_bytes(b"\xfe\xff\xd8\0\0" + content)
    (tmp_path / "copies").mkdir()
    assert masked_copy(path, tmp_path / "copies", [secrets.mask_data]) == (path if is_kept else None)


@pytest.mark.parametrize(("member", "expected"), [("app/.env", True), ("app/main.py", False)])
def test_a_bundle_is_searched_for_files_of_credentials(tmp_path, member, expected):
    with tarfile.open(tmp_path / "hash", "w:gz") as bundle:
        bundle.addfile(tarfile.TarInfo(member), io.BytesIO())
    assert holds_credentials(File(path="app.tar.gz", sha256="hash"), tmp_path) == expected


def test_an_error_in_a_spec_quotes_no_secret(tmp_path):
    for text in ('params.api_key = "Zq7xwKp3mv', 'command = "true"\nwheel = "https://ada:Zq7xw/Kp3mv@example.org/x"'):
        (tmp_path / "spec.toml").write_text(text)
        with pytest.raises(InputError) as raised:
            load_spec(tmp_path / "spec.toml", Secrets("salt"))
        assert "Kp3mv" not in str(raised.value.problem)


def test_a_set_without_its_equals_sign_is_refused_without_its_value():
    with pytest.raises(InputError, match=r"--set params\.api_key .*: expected KEY=VALUE") as raised:
        parse_override("params.api_key Zq7xwKp3mv")
    assert "Kp3mv" not in raised.value.message


@pytest.mark.parametrize("login", ["ada:a/b", "ada:1234/b", "ada:/b#c?d", "ada:a@b/c", "to/k+en"])
@pytest.mark.parametrize("path", ["", "/simple"])
def test_no_part_of_a_login_is_taken_for_the_server(login, path):
    url = urlsplit(with_escaped_login(f"https://{login}@example.org{path}"))
    assert (unquote(url.netloc), url.hostname, url.path) == (f"{login}@example.org", "example.org", path)


def test_an_old_run_that_failed_before_its_variables_were_recorded_shows_none_of_them(tmp_path):
    stored = StoredRun()
    stored.plans.add().cells.add(id="cell", settings=to_table({"setup": ["module load gcc"]}))
    output = stored.events.add().event.output
    output.text = "refused 4J20FzLAksYccMrHDv9m\nTEAM=blue\nOMP_NUM_THREADS=4\n"
    mask_stored_runs([stored], tmp_path)
    assert PLACEHOLDER.sub("…", output.text) == "refused …\nTEAM=…\nOMP_NUM_THREADS=4\n"


def process_with(variables, salt):
    process, secrets = ProcessMap(variables=variables), Secrets(salt)
    learn_variables(variables, Recipe(), secrets)
    mask_variables(process, Recipe(), secrets)
    return process


def test_private_variables_under_two_salts_are_not_said_to_differ():
    ours, theirs = comparable_copies([process_with({"TEAM": "blue", "OMP_NUM_THREADS": salt}, salt) for salt in "12"])
    assert [name for name in ours.variables if ours.variables[name] != theirs.variables[name]] == ["OMP_NUM_THREADS"]


def test_an_account_under_a_frameworks_prefix_is_private():
    variables = {
        "CUDA_LICENSE": "ab12-cd34",
        "VLLM_ALERT_URL": "https://example.org/blue",
        "CUDA_MODULE_LOADING": "LAZY",
    }
    stored = process_with(variables, "salt").variables
    assert [name for name in variables if stored[name] == variables[name]] == ["CUDA_MODULE_LOADING"]


def test_a_private_variable_that_is_no_credential_stays_in_the_users_own_code():
    secrets, code = Secrets("salt"), 'load("meta-llama/Llama-2-7b")'
    learn_variables({"MODEL": "meta-llama/Llama-2-7b"}, Recipe(), secrets)
    assert (masked_file("job.py", code, secrets), "Llama" in secrets.mask(code)) == (code, False)


def test_a_database_keeps_its_length_when_variables_are_blanked_out():
    secrets = Secrets("salt")
    learn_variables({"PGPASSWORD": "swordfish", "OMP_PROC_BIND": "close"}, Recipe(), secrets)
    assert secrets.blank_out("\0PGPASSWORD=swordfishOMP_PROC_BIND=close") == "\0PGPASSWORD=*********OMP_PROC_BIND=close"


def test_a_gpu_keeps_one_stand_in_wherever_it_is_named():
    uuid, stored = "GPU-8f3a61c2-7d4e-4b19-a0c5-92e7d1b04f68", StoredRun()
    stored.hosts.add().welcome.facts.gpus.add(uuid=uuid)
    stored.events.add().event.process.variables["CUDA_VISIBLE_DEVICES"] = uuid[:12]
    whole, start, figure = Identifiers([stored]).replaced(f"{uuid} {uuid[:12]} 12345678").split()
    assert (len(whole), whole.startswith(start), figure) == (len(uuid), True, "12345678")
    assert set(whole.split("-")) & set(uuid.split("-")) == {"GPU"}


def test_a_plain_word_is_a_secret_where_its_place_says_so():
    assert is_option_with_secret("--pass", "swordfish")
    assert query_secrets("code=hunter22&page=2&key=swordfish", in_code=False) == ["hunter22", "swordfish"]

"""Plants random credentials wherever users put them, and looks for them in all that fleet writes."""

import base64
import gzip
import hashlib
import json
import random
import string
import textwrap
import zipfile
from urllib.parse import quote

from tests.rig.wheels import make_wheel

# It prints all that it was given, as a careless program does, and reports a digest of it.
JOB = """
    import base64, hashlib, json, os, pathlib, sys
    import guarded, signed

    API_KEY = "{in_code}"
    size = 1024

    def report(given):
        given = dict(given, **{{name: os.environ[name] for name in {variables!r}}})
        given.update({{str(path): path.read_text() for path in pathlib.Path("conf").rglob("*") if path.is_file()}})
        lines = [API_KEY, repr(dict(os.environ)), *map(str, given.values()), json.dumps(given)]
        print("\\n".join(lines))
        pathlib.Path("out.txt").write_text("\\n".join(lines))
        print("digest", hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()[:12])

    def build(**params):
        report(params)
        return lambda: params["api_key"]

    if __name__ == "__main__":
        report({{"args": sys.argv[1:]}})
        sys.exit(os.environ.get("FAIL") and "refused " + os.environ["PGPASSWORD"] + " and " + sys.argv[2])
    """


class Credentials:
    def __init__(self, seed):
        self._chance = random.Random(seed)
        # By where each one lies.
        self.planted = {}

    def new(self, place, length=20, letters=string.ascii_letters + string.digits):
        self.planted[place] = "".join(self._chance.choices(letters, k=length))
        return self.planted[place]

    def _private_key(self, place, kind):
        body = "\n".join(self.new(f"{place}, line {line}", 64) for line in range(3))
        return f"-----BEGIN {kind}PRIVATE KEY-----\n{body}\n-----END {kind}PRIVATE KEY-----\n"

    def plant(self, fleet, web, guarded_url):
        """Writes spec.toml, with the variants `calls`, `script` and `fails`. `guarded_url` has a login."""
        new, hexadecimal = self.new, "0123456789abcdef"
        login = {
            "MYSQL_PWD": new("MYSQL_PWD", 9, string.ascii_lowercase),
            "GITHUB_PAT": "ghp_" + new("GITHUB_PAT", 36),
            "ALERTS": f"https://hooks.example.org/services/T01/B02/{new('webhook', 24)}",
            "WAREHOUSE": f"Server=db;Uid=ada;Pwd={new('connection string', 12)};",
            "FROBNICATOR": new("a variable of no telling name", 16),
            "TORCH_HUB_AUTH": new("a variable that seems to bear on speed"),
        }
        env = {"PGPASSWORD": new("PGPASSWORD", 10), "WANDB_APIKEY": new("WANDB_APIKEY", 40, hexadecimal)}
        params = {"api_key": new("api_key"), "db": {"password": new("nested param", 12)}, "size": 1024}
        args = ["--token", new("--token"), f"--api-key={new('--api-key')}", "--batch", "64"]
        files = {
            "conf/.env": f"BATCH=64\nDB_PASS={new('.env', 14)}\n",
            "conf/.env.production": f"export STRIPE='{new('.env.production', 24)}'\n",
            "conf/.netrc": f"machine example.org login ada password {new('.netrc', 12)}\n",
            "conf/keys/id_ed25519": self._private_key("id_ed25519", "OPENSSH "),
            "conf/keys/deploy": self._private_key("a key of no telling name", "RSA "),
            "conf/settings.yaml": f"batch: 64\naws: AKIA{new('AWS key', 16, string.ascii_uppercase)}\n",
        }
        for name, text in files.items():
            fleet.write(name, text)
        fleet.write("login/.profile", "".join(f"export {name}='{value}'\n" for name, value in login.items()))
        fleet.variables["HOME"] = str(fleet.folder / "login")
        fleet.write("job.py", textwrap.dedent(JOB).format(in_code=new("job.py", 32), variables=[*login, *env]))

        query = f"private_token={new('query')}&X-Amz-Signature={new('signature', 64, hexadecimal)}"
        signed = f"{web.url}/{make_wheel(web.folder, 'signed', '1.0').name}?{query}"
        fleet.write(
            "spec.toml",
            f"""
            # The old one was api_key = "{new("a comment")}"
            setup = ["true"]
            wheel = {json.dumps([signed, guarded_url])}
            files = ["conf", "spec.toml"]
            collect = ["out.txt"]
            env = {{ PGPASSWORD = "{env["PGPASSWORD"]}", WANDB_APIKEY = "{env["WANDB_APIKEY"]}" }}
            measure = {{ rounds = 1, profile = false }}
            [variants.calls]
            workload = "job.py"
            params = {{ api_key = "{params["api_key"]}", db.password = "{params["db"]["password"]}", size = 1024 }}
            [variants.script]
            script = "job.py"
            args = {json.dumps(args)}
            [variants.fails]
            script = "job.py"
            args = {json.dumps(args)}
            env.FAIL = 1
            """,
        )
        givens = (login | env | files | own for own in (params, {"args": args}))
        return [hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()[:12] for given in givens]


def leaks(planted, outputs):
    """Each pair of a credential's place and the name of an output that has it."""

    def forms(value):
        return value.encode(), quote(value, safe="").encode(), base64.b64encode(value.encode())

    return [
        (place, name)
        for place, value in planted.items()
        for name, output in outputs.items()
        if any(form in (output.encode() if isinstance(output, str) else output) for form in forms(value))
    ]


def members(archive):
    with zipfile.ZipFile(archive) as zipped:
        contents = {name: zipped.read(name) for name in zipped.namelist()}
    return {name: gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data for name, data in contents.items()}


def all_that_is_shown(fleet, run):
    """By the command that gave it."""
    commands = [("show", run, "--json"), ("show", run, "--env", "--hotspots"), ("logs", run), ("runs", "--json")]
    commands += [("report", run, "--format", form, "-o", "-") for form in ("html", "markdown", "csv")]
    outcomes = {" ".join(command): fleet(*command, status=None) for command in commands}
    assert [command for command, outcome in outcomes.items() if not outcome.out] == []
    shown = {command: outcome.out + outcome.err for command, outcome in outcomes.items()}
    for name, options in (("plain.fleet", ["--wheels"]), ("anonymous.fleet", ["--anonymous"])):
        shown[f"export {name}"] = fleet("export", run, *options, "-o", name).err
        shown |= {f"{name}: {member}": data for member, data in members(fleet.folder / name).items()}
    return shown

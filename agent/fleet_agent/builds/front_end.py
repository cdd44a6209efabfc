"""A script that has a PEP 517 back end build a wheel, through the library that pip and `build` use for that.

    python -I -S front_end.py IMPORT_PATH REQUEST_FILE

If the back end first asks for requirements that are not met, the script writes its list to the file `needs` instead.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from typing import Any


def _build(request: dict[str, Any]) -> None:
    import pyproject_hooks

    settings = request["config_settings"] or None
    try:
        backend = pyproject_hooks.BuildBackendHookCaller(
            os.getcwd(), request["backend"], request["backend_path"], python_executable=request["python"]
        )
        needs = list(backend.get_requires_for_build_wheel(settings))
        if set(needs) <= set(request["met_needs"]):
            backend.build_wheel(os.environ["WHEEL_DIR"], settings)
        else:
            with open(request["needs"], "w") as file:
                json.dump(needs, file)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode if error.returncode > 0 else 128 - error.returncode)
    except pyproject_hooks.BackendUnavailable as error:
        sys.exit(f"{error.traceback}\nThe back end {request['backend']} cannot be imported")
    except (pyproject_hooks.HookMissing, ValueError) as error:
        sys.exit(f"The back end {request['backend']} cannot be used: {error!r}")


if __name__ == "__main__":
    sys.path.append(sys.argv[1])
    with open(sys.argv[2]) as source:
        given = json.load(source)
    _build(given)

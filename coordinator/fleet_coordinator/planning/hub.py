"""Fetches a Hugging Face model's config.json. No weights are fetched, and hosts never have to reach the hub."""

import asyncio
import json
import os
from pathlib import Path

from fleet_coordinator import models
from fleet_coordinator.home import Home
from fleet_proto.errors import FleetError


def _download(name: str, cache: Path) -> Path:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from huggingface_hub import errors, hf_hub_download

    repository, _, revision = name.partition("@")
    try:
        return Path(hf_hub_download(repository, models.HUB_CONFIG, revision=revision or None, cache_dir=cache))
    except errors.GatedRepoError:
        raise FleetError(f"the model `{name}` is gated", "accept its terms on the hub, and set HF_TOKEN") from None
    except errors.LocalEntryNotFoundError:
        hint = "check its name and the connection, or give a folder with its config.json as hf:./FOLDER"
        raise FleetError(f"the hub gave no answer for the model `{name}`", hint) from None
    except Exception as error:  # The errors of huggingface_hub and its HTTP client have no common base.
        reason = str(error).strip().partition("\n")[0].partition(" (Request ID")[0]
        hint = "write it as hf:OWNER/NAME or hf:OWNER/NAME@REVISION; a private one needs HF_TOKEN"
        raise FleetError(f"unknown model `hf:{name}`: {reason}", hint) from None


async def configuration(model: str, spec_folder: Path, home: Home) -> Path:
    name = model.removeprefix(models.HUB_PREFIX)
    if name.startswith((".", "/", "~/")):
        path = spec_folder / Path(name).expanduser()
        path = path / models.HUB_CONFIG if path.is_dir() else path
    else:
        path = await asyncio.to_thread(_download, name, home.cache / "hub")
    try:
        kind = dict(json.loads(path.read_bytes())).get("model_type")
    except OSError as error:
        raise FleetError(f"cannot read {path}: {error.strerror}", "name a config.json, or its folder") from None
    except (ValueError, TypeError):
        kind = None
    if not kind:
        hint = "fleet builds the models of the transformers library; write any other as a `workload`"
        raise FleetError(f"the configuration of `{name}` names no model_type", hint)
    return path

"""Activates each environment once in a run, and remembers the outcome for all of its trials."""

from __future__ import annotations

import dataclasses
from typing import Hashable, Mapping

from fleet_agent.environments import activation, venvs
from fleet_agent.environments.variables import existing_prefix, starting_variables
from fleet_agent.host.logins import Login
from fleet_agent.running_job import RunningJob
from fleet_proto.errors import FleetError
from fleet_proto.privacy.private_variables import learn_variables
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import Recipe


class Activations:
    def __init__(self) -> None:
        # By the run, and then by the environment and its starting variables.
        self._outcomes: dict[str, dict[Hashable, dict[str, str] | FleetError]] = {}

    def forget(self, run: str) -> None:
        self._outcomes.pop(run, None)

    async def apply(self, job: RunningJob, recipe: Recipe, login: Login) -> Login:
        """Returns the login with `activated` set. A failure is kept there, so that it fails only the recipe's cell."""
        environment = recipe.environment
        if not (environment.activates or environment.python.prefix) or not venvs.is_built(job.folders, environment):
            return login
        venv = venvs.folder_of(job.folders, environment)
        prefix, start = existing_prefix(environment) or venv, starting_variables(recipe, login, venv)

        def mask(text: str, variables: Mapping[str, str]) -> str:
            secrets = Secrets(job.request.salt)
            secrets.adopt(job.request.secrets)
            learn_variables(variables, recipe, secrets)
            return secrets.mask(text)

        outcomes, key = self._outcomes.setdefault(job.request.name.run, {}), (prefix, frozenset(start.items()))
        if key not in outcomes:
            timeout = environment.setup.timeout_seconds or activation.DEFAULT_TIMEOUT_SECONDS
            try:
                outcomes[key] = await activation.activate(prefix, start, login, job.lock, timeout, mask)
            except FleetError as error:
                outcomes[key] = error
        return dataclasses.replace(login, activated=outcomes[key])

"""Episodes over Channel Access: the control room's side of the cycle in thesis figure 4.13."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from twin.epics.board import policy_values
from twin.epics.client import Client
from twin.epics.names import POLICY, RECORD, PvMap
from twin.epics.parameters import parameters
from twin.learning.recording import Recording
from twin.models.errors import InputError, SimulationError
from twin.models.network import Floats
from twin.models.part import Policy
from twin.scenario import RingScenario


class EpicsSource:
    """Upload, save the machine's state, arm, trigger, read the recording, and save the state again."""

    def __init__(self, scenario: RingScenario, client: Client, pv_map: PvMap | None = None) -> None:
        if scenario.beam.wiring:
            raise InputError("A server records only one bunch of the whole ring. Train it without --epics.")
        pv_map = pv_map or PvMap()
        self.client, self.names = client, pv_map.all_names([each.key for each in parameters(scenario)])
        self.saved = [self.names.get(each, each) for each in pv_map.saved]
        self._current = self.names["current_ma"]
        roles = (*POLICY, *RECORD, "episode", "arm", "trigger")
        client.connect([*(self.names[role] for role in roles), *self.saved])
        self._layers: ArrayLike | None = None

    def identity(self, episodes: int) -> str:
        """The names tell one machine from another. A server's address may change when it is started again."""
        return f"EPICS, triggered by {self.names['trigger']}"

    def record(self, policy: Policy, episode: int) -> Recording:
        upload = policy_values(policy)
        # They say how many weights are to come, so they cannot go in the same batch.
        if (layers := upload.pop("policy.layers")) != self._layers:
            self._write({"policy.layers": layers})
            self._layers = layers
        self._write(upload | {"episode": episode, "arm": 1})
        before = self.client.read(self.saved)
        self._write({"trigger": 1})
        read = self.client.read([*(self.names[role] for role in RECORD), *self.saved])
        record = {role.removeprefix("record."): read[self.names[role]] for role in RECORD}
        if record["episode"] != episode:
            raise SimulationError(
                f"Episode {episode} was asked for, but the server recorded {record['episode']}. "
                "Stop the other client that triggers it."
            )
        rows, actions = len(record["step"]), len(policy.sigma)
        width = np.size(record["sample"]) // max(rows, 1)
        sample_shape = (rows, width) if width > 1 else (rows,)
        return Recording(
            record["step"].astype(np.int64),
            self._shaped(record, "sample", *sample_shape),
            self._shaped(record, "observation", rows, math.prod(policy.network.input_shape)),
            self._shaped(record, "output", rows, actions),
            self._shaped(record, "noise", rows, actions),
            policy.sigma,
            bool(record["beam_lost"]),
            {
                "current_ma": before.get(self._current),
                "before": before,
                "after": {each: read[each] for each in self.saved},
            },
        )

    def _write(self, values: Mapping[str, ArrayLike]) -> None:
        self.client.write({self.names[role]: value for role, value in values.items()})

    def _shaped(self, record: Mapping[str, ArrayLike], name: str, *shape: int) -> Floats:
        values = np.asarray(record[name], np.float32)
        if values.size != math.prod(shape) or not np.isfinite(values).all():
            raise SimulationError(
                f"{self.names[f'record.{name}']} holds {values.size} values, where {math.prod(shape)} finite ones "
                "were expected. Check the PV map, and that the server runs this network."
            )
        return values.reshape(shape)

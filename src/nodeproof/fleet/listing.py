"""The thresholds that a run's nodes were held to, for its record."""

import json
from collections import defaultdict
from collections.abc import Sequence

import msgspec

from nodeproof.hardware.base import Host
from nodeproof.model.record import Threshold
from nodeproof.model.secrets import redacted_text
from nodeproof.model.text import one_line

_HARDWARE = {
    "gpu": "gpu",
    "dcgm": "gpu",
    "nccl": "gpu",
    "nvlink": "nvlink",
    "efa": "efa",
    "ib": "infiniband",
    "neuron": "neuron",
    "nccom": "neuron",
}
"""The sections that bear only on nodes with some hardware."""


def in_force(hosts: Sequence[Host]) -> tuple[Threshold, ...]:
    distinct = {(id(host.thresholds), host.instance_type): host for host in hosts if not host.unreachable}.values()
    types: dict[Threshold, set[str]] = defaultdict(set)
    for host in distinct:
        for key, origin in host.thresholds.origins.items():
            section = key.partition(".")[0]
            # Variables and a site's own values are no limits, and may be secret.
            if section in ("site", "paths") or key.endswith(".env"):
                continue
            if section not in _HARDWARE or _HARDWARE[section] in host.hardware:
                value = json.dumps(msgspec.to_builtins(host.thresholds.value(key)), ensure_ascii=False)
                shown, source = (one_line(redacted_text(text)) for text in (value, origin.source))
                types[Threshold(key=key, value=shown, source=source, guess=origin.guess)].add(host.instance_type)
    every = {host.instance_type for host in distinct}
    return tuple(
        msgspec.structs.replace(threshold, types=() if own == every else tuple(sorted(own)))
        for threshold, own in sorted(types.items(), key=lambda item: (item[0].key, item[0].value))
    )

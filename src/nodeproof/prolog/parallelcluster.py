"""The `HealthChecks` switches in a ParallelCluster configuration. All else in it is ignored."""

from pathlib import Path

import msgspec
import yaml
from msgspec import Struct

from nodeproof.model.errors import BadInput
from nodeproof.model.text import one_line, read_settings


class _Gpu(Struct, rename="pascal"):
    enabled: bool | None = None


class _HealthChecks(Struct, rename="pascal"):
    gpu: _Gpu | None = None


class Switched(Struct, rename="pascal"):
    """A compute resource, or a queue."""

    name: str
    health_checks: _HealthChecks | None = None

    @property
    def enabled(self) -> bool | None:
        return self.health_checks.gpu.enabled if self.health_checks and self.health_checks.gpu else None


class Queue(Switched):
    compute_resources: tuple[Switched, ...] = ()


class _Scheduling(Struct, rename="pascal"):
    slurm_queues: tuple[Queue, ...]


class _Cluster(Struct, rename="pascal"):
    scheduling: _Scheduling


def read(path: Path) -> tuple[Queue, ...]:
    text = read_settings(path, "ParallelCluster's configuration")
    try:
        # libyaml reads the configuration of a large cluster ten times as fast.
        document = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return msgspec.convert(document, _Cluster, strict=False).scheduling.slurm_queues
    except (yaml.YAMLError, msgspec.ValidationError, ValueError, RecursionError) as error:
        raise BadInput(f"ParallelCluster's configuration {path}: {one_line(str(error))}") from None

"""All that decides what a run does. The controller hands it to each worker."""

from dataclasses import dataclass, field
from datetime import date

from nodeproof.engine.manifest import Inherited
from nodeproof.engine.sources import Source
from nodeproof.fleet import waivers
from nodeproof.fleet.gate import Gate
from nodeproof.model.target import Target
from nodeproof.model.verdict import Level
from nodeproof.thresholds.layers import Layers


@dataclass(frozen=True, kw_only=True)
class Settings:
    run_id: str
    started: float
    """When its evidence began to be gathered: for a run that is resumed or judged again, the first start."""
    targets: list[Target]
    source: Source
    simulated: bool
    level: Level
    layers: Layers
    site_thresholds: str
    """The text of the site's file, kept with the run."""
    site_thresholds_name: str
    instance_type: str
    gate: Gate
    inherited: Inherited = field(default_factory=Inherited)
    own_job: str = ""
    """The Slurm allocation that nodeproof runs in."""
    longest_command: float = 0
    """From pytest's `--timeout`. 0 leaves each command its own deadline."""
    saved: bool = True
    """Its evidence is written to a folder."""
    ec2_status: bool = False
    preflight_only: bool = False
    max_failures: int = 0

    @property
    def day(self) -> date:
        """The day that decides which waivers hold."""
        return waivers.day_of(self.started)

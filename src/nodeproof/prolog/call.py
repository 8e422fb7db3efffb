"""Why the prolog was started, from the variables that slurmd sets."""

import os
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Call:
    node: str
    by_slurm: bool = False
    """If not, someone is trying it by hand."""
    job: str = ""
    """The job that is about to start. A health check has none."""
    queue: str = ""
    gpus: str = ""
    """Slurm's numbers for the job's GPUs on this node, with commas."""

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> "Call":
        node = environment.get("SLURMD_NODENAME")
        # A shell inside a job has the node's name and the job's id too.
        if not node or "SLURM_TASK_PID" in environment:
            return cls(node or os.uname().nodename.partition(".")[0])
        starting = environment.get("SLURM_SCRIPT_CONTEXT", "prolog_slurmd") == "prolog_slurmd"
        return cls(
            node,
            by_slurm=True,
            job=environment.get("SLURM_JOB_ID", "") if starting else "",
            queue=environment.get("SLURM_JOB_PARTITION", ""),
            gpus=environment.get("SLURM_JOB_GPUS", ""),
        )

    @property
    def title(self) -> str:
        return f"job {self.job}" if self.job else "health check" if self.by_slurm else "by hand"

"""This machine as a node with eight stand-in GPUs and a kernel log of our own, in a private mount namespace."""

import os
import subprocess
from pathlib import Path

from measuring import ROOT

from bed.sshd import NO_SLURM  # isort: skip (measuring puts it on the path)

_ENTER = 'mount --bind "$HOME/kmsg" /dev/kmsg && exec "$@"'


class LocalNode:
    def __init__(self, folder: Path) -> None:
        self.folder, self._lines = folder, 0
        library = [ROOT / "tests/bed/nvml_readings.c", "-o", folder / "libnvidia-ml.so.1"]
        subprocess.run(["gcc", "-shared", "-fPIC", *library], check=True)
        (folder / "nvml").write_text("8 18 0\n")
        (folder / "site.toml").write_text("[defaults]\ngpu.count = 8\nnvlink.links = 18\nhost.disk_used = 100\n")
        self.log("Linux version 6.8.0")
        self.env = {"HOME": str(folder), "LD_LIBRARY_PATH": str(folder), "SLURM_CONF": NO_SLURM}
        self.enter = ["unshare", "-rm" if os.getuid() else "-m", "sh", "-c", _ENTER, "sh"]

    def log(self, *messages: str) -> None:
        with (self.folder / "kmsg").open("a") as kmsg:
            for message in messages:
                kmsg.write(f"3,{self._lines},{self._lines * 1000},-;{message}\n")
                self._lines += 1

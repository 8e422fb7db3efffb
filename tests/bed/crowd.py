"""Hundreds of real SSH nodes on one machine, for tests and benchmarks.

    with crowd(128) as bed:
        subprocess.run(["clush", "-o", f"-F {bed.ssh_config}", "-w", ",".join(bed.nodes), "uname -n"])
        subprocess.run(["nodeproof", "run", *bed.options])

Each is a whole node of `bed.sshd`, with its own sshd, host name, boot id, processes and /var/tmp.
"""

import contextlib
import tempfile
from pathlib import Path

from bed.sshd import Bed, free_port


@contextlib.contextmanager
def crowd(count, settings="", instance_type=""):
    """A started bed of nodes n001, n002 and so on, whose host keys are known. `settings` lead its ssh_config."""
    with tempfile.TemporaryDirectory(prefix="crowd-", dir="/tmp") as folder:
        bed, port = Bed(Path(folder), nvml=None), free_port()
        # One port on many addresses: among hundreds of free ports, two would be the same.
        for number in range(count):
            node = bed.add(f"n{number + 1:03}", instance_type, (f"127.1.{number // 250}.{number % 250 + 1}", port))
            # OpenSSH's client would choose a key exchange that paramiko lacks, at many times the cost.
            node.sshd_settings.append("KexAlgorithms curve25519-sha256@libssh.org")
        key = " ".join(Path(f"{bed.host_key}.pub").read_text().split()[:2])
        bed.known_hosts.write_text("".join(f"[{node.address}]:{port} {key}\n" for node in bed.nodes.values()))
        try:
            bed.start(settings)
            yield bed
        finally:
            bed.stop()

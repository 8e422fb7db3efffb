"""`nodeproof explain` on a kernel log of 200 MB, beside grep and beside the first release."""

import json
import tempfile
from pathlib import Path

from measuring import BIN, Cost, first_release, hold, measure, medians

SIZE = 200_000_000
ORDINARY = (
    'audit: type=1400 audit(1700000000.{n}:{n}): apparmor="STATUS" operation="profile_load" pid={n} comm="runc"',
    "docker0: port {n}(veth{n:x}) entered forwarding state",
    "IPv6: ADDRCONF(NETDEV_CHANGE): cali{n:x}: link becomes ready",
    "Lustre: {n}:0:(client.c:2289:ptlrpc_expire_one_request()) @@@ Request sent has timed out for slow reply",
)
MATCHING = (
    "NVRM: Xid (PCI:0000:53:00): 13, pid={n}, name=python3, Graphics Exception: ESR 0x50c648=0xe000e",
    "mlx5_core 0000:86:00.0: mlx5_handle_error_cqe: completion error",
)


def write_log(path: Path, every: int) -> None:
    with path.open("w") as file:
        size = n = 0
        while size < SIZE:
            n += 1
            message = ORDINARY[n % 4] if n % every else MATCHING[n // every % 2]
            size += file.write(f"[{n / 10:12.6f}] {message.format(n=n)}\n")
        file.write(f"[{n / 10:12.6f}] NVRM: Xid (PCI:0000:9b:00): 79, GPU has fallen off the bus.\n")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def explain(env: dict[str, str] | None = None) -> Cost:
            cost = measure([BIN / "nodeproof", "explain", "--json", "log"], folder, statuses=[1], env=env)
            assert json.loads((folder / "output.txt").read_text())["nodes"][0]["verdict"] == "reboot"
            return cost

        write_log(folder / "log", 1000)
        ours, grep = medians(5, explain, lambda: measure(["grep", "-c", "-e", "Xid", "-e", "mlx5", "log"], folder))
        hold("explain, 0.1% of lines matching", ours, "s")
        hold("grep", grep, "s")
        hold("explain / grep", ours / grep, "times", 10)
        hold("memory", explain().megabytes, "MB", 150)
        write_log(folder / "log", 1)
        cost = explain()
        hold("explain, every line matching", cost.seconds, "s")
        hold("the same / the first release", cost.seconds / explain(first_release(folder)).seconds, "times", 0.25)
        hold("memory, every line matching", cost.megabytes, "MB", 150)

"""RDMA cards in a node's stand-in sysfs."""

from nodeproof.hardware.rdma.counters import LINK


def add_card(node, name, slot, layer="InfiniBand", rate=400, state="4: ACTIVE", vendor="0x15b3", model="MT4129"):
    folder = f"sys/class/infiniband/{name}"
    node.write(f"sys/devices/{slot}/vendor", f"{vendor}\n")
    node.write(f"sys/devices/{slot}/uevent", f"DRIVER=mlx5_core\nPCI_SLOT_NAME={slot}\n")
    files = {"state": state, "rate": f"{rate} Gb/sec (4X)", "link_layer": layer, "hw_counters/tx_bytes": 0}
    for path, value in (files | {f"counters/{counter}": 0 for counter in LINK}).items():
        node.write(f"{folder}/ports/1/{path}", f"{value}\n")
    node.write(f"{folder}/hca_type", f"{model}\n")
    (node.home / folder / "device").symlink_to(f"../../../devices/{slot}")

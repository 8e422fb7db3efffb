"""RDMA cards and other PCI devices in a node's stand-in sysfs."""

from nodeproof.hardware.rdma.counters import LINK


def add_pci(node, slot, vendor, device, kind):
    for name, value in (("vendor", vendor), ("device", device), ("class", kind)):
        node.write(f"sys/bus/pci/devices/{slot}/{name}", f"{value}\n")


def add_card(node, name, slot, layer="InfiniBand", rate=400, state="4: ACTIVE", vendor="0x15b3", model="MT4129"):
    folder = f"sys/class/infiniband/{name}"
    node.write(f"sys/devices/{slot}/vendor", f"{vendor}\n")
    node.write(f"sys/devices/{slot}/uevent", f"DRIVER=mlx5_core\nPCI_SLOT_NAME={slot}\n")
    files = {"state": state, "rate": f"{rate} Gb/sec (4X)", "link_layer": layer, "hw_counters/tx_bytes": 0}
    set_port(node, name, files | {f"counters/{counter}": 0 for counter in LINK})
    node.write(f"{folder}/hca_type", f"{model}\n")
    (node.home / folder / "device").symlink_to(f"../../../devices/{slot}")


def set_port(node, name, files):
    for path, value in files.items():
        node.write(f"sys/class/infiniband/{name}/ports/1/{path}", f"{value}\n")


def add_rail(node, number, layer="InfiniBand"):
    """A card with two functions, of which the second was never cabled."""
    bus = f"0000:{0x18 + 0x10 * number:02x}:00"
    for function, (state, physical, rate, traffic) in enumerate(
        (("4: ACTIVE", "5: LinkUp", 400, 48_211_000), ("1: DOWN", "2: Polling", 10, 0))
    ):
        name, slot = f"mlx5_{2 * number + function}", f"{bus}.{function}"
        add_card(node, name, slot, layer, rate, state)
        add_pci(node, slot, "0x15b3", "0x1021", "0x020700" if layer == "InfiniBand" else "0x020000")
        guid = f"a088:c203:00{number:02x}:000{function}"
        set_port(node, name, {"phys_state": physical, "counters/port_xmit_data": traffic, "pkeys/0": "0xffff"})
        set_port(node, name, {"gids/0": f"fe80:0000:0000:0000:{guid}"})
        node.write(f"sys/class/infiniband/{name}/sys_image_guid", f"a088:c203:00{number:02x}:0000\n")
        node.write(f"sys/devices/{slot}/net/rail{number}p{function}/mtu", "4092\n")
        for limit in ("current", "max"):
            node.write(f"sys/devices/{slot}/{limit}_link_speed", "32.0 GT/s PCIe\n")
            node.write(f"sys/devices/{slot}/{limit}_link_width", "16\n")

"""Discovery: who a node is, from DMI and the PCI bus. No metadata service is called."""

import re

from nodeproof.hardware.base import Tool, completed, unreadable
from nodeproof.model.command import Command, Result
from nodeproof.model.identity import Identity, PciDevice

_SCRIPT = r"""
echo "clock=$(date +%s.%N)"
echo "hostname=$(uname -n)"
echo "kernel=$(uname -r)"
echo "cpus=$(grep -c '^cpu[0-9]' /proc/stat)"
echo "ssh=$SSH_CONNECTION"
show() { value=; read -r value 2>/dev/null <"$2"; [ -z "$value" ] || printf '%s=%s\n' "$1" "$value"; }
show uptime /proc/uptime
show memory /proc/meminfo
for folder in /sys/devices/virtual/dmi/id /sys/class/dmi/id; do
    show product $folder/product_name
    show maker $folder/sys_vendor
    show serial $folder/chassis_serial
    show serial $folder/product_serial
    show bios $folder/bios_version
    show asset_tag $folder/board_asset_tag
done
for folder in /sys/bus/pci/devices/*; do
    read -r vendor 2>/dev/null <"$folder/vendor" || continue
    read -r class <"$folder/class"
    # Besides our three makers: displays, co-processors and accelerators, from anyone.
    case $vendor:$class in 0x10de:* | 0x15b3:* | 0x1d0f:* | *:0x03* | *:0x0b40* | *:0x12*) ;; *) continue ;; esac
    read -r device <"$folder/device"
    driver=
    for name in nvidia nouveau vfio-pci nvidia-nvswitch efa mlx5_core; do
        [ ! -e "/sys/bus/pci/drivers/$name/${folder##*/}" ] || driver=$name
    done
    echo "pci=${folder##*/} $vendor $device $class $driver"
done
for file in /dev/nvidia[0-9]*; do [ ! -e "$file" ] || echo "gpu_file=$file"; done
if [ -e /.dockerenv ] || [ -e /run/.containerenv ] || [ -d /run/secrets/kubernetes.io ] || [ -d /.singularity.d ] ||
    [ -n "$NVIDIA_VISIBLE_DEVICES" ]; then echo contained=yes; fi
echo end=yes
"""

COMMAND = Command(script=_SCRIPT, timeout=30, tool="identity", key="identity")

UPTIME = Tool("uptime", lambda _: Command(script="cat /proc/uptime"), lambda result: result)
"""Gives its result even if the node is lost, for a check that only needs to wait for a stage."""

_PCI = re.compile(r"^pci=(\S+) 0x(\w{4}) 0x(\w{4}) 0x(\w{4})\w* ?(\S*)$", re.MULTILINE)


def parse(result: Result) -> Identity:
    text = completed(result).stdout
    values = {name: value.strip() for name, _, value in (line.partition("=") for line in text.splitlines())}
    if "end" not in values:
        raise unreadable("the identity script", result)
    asset_tag, clock = values.get("asset_tag", ""), _number(values.get("clock", ""))
    return Identity(
        hostname=values.get("hostname", ""),
        boot_id=result.boot_id,
        kernel=values.get("kernel", ""),
        product=values.get("product", ""),
        maker=values.get("maker", ""),
        serial=values.get("serial", ""),
        bios=values.get("bios", ""),
        instance_id=asset_tag if re.fullmatch(r"i-[0-9a-f]+", asset_tag) else "",
        endpoint=" ".join(values.get("ssh", "").split()[2:]),
        cpus=int(_number(values.get("cpus", ""))),
        memory_gib=round(_number(values.get("memory", "")) / 2**20, 1),
        uptime=_number(values.get("uptime", "")),
        # The node read its clock at some moment between our asking and our hearing.
        clock_ahead=(clock - result.received, clock - result.started) if clock else (0, 0),
        pci=tuple(PciDevice(*fields) for fields in _PCI.findall(text)),
        gpu_files=text.count("\ngpu_file="),
        contained="contained" in values,
    )


def _number(text: str) -> float:
    match = re.search(r"\d{1,18}(\.\d+)?", text)
    return float(match[0]) if match else 0

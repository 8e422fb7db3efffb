"""A BMC: OpenIPMI's simulator on loopback, for the real ipmitool."""

import socket
import struct
import subprocess
import time

from bed.sshd import require, wait_until

_LAN = """
name "bed"
set_working_mc 0x20
  startlan 1
    addr 127.0.0.1 {port}
    priv_limit admin
    allowed_auths_callback none md5 straight
    allowed_auths_user none md5 straight
    allowed_auths_operator none md5 straight
    allowed_auths_admin none md5 straight
    guid a123456789abcdefa123456789abcdef
  endlan
  user 1 true "" "bed" user 10 none md5 straight
  user 2 true "bed" "bed" admin 10 none md5 straight
"""
_MACHINE = """
mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
sel_enable 0x20 {entries} 0x0a
"""
THRESHOLD, STATE, SPECIFIC = 0x01, 0x03, 0x6F
# By name: its type, its kind of event and its entity. One with thresholds has its unit, its reading and its limits.
SENSORS = {
    "Inlet Temp": (0x01, THRESHOLD, 55, 1, 23, (0, 0, 0, 60, 45, 40)),
    "FAN2": (0x04, THRESHOLD, 29, 18, 98, (5, 10, 20, 255, 255, 255)),
    "PS1 Status": (0x08, SPECIFIC, 10),
    "DIMM A1": (0x0C, SPECIFIC, 32),
    "CPU1 Status": (0x07, SPECIFIC, 3),
    "PCIe Slot3": (0x13, SPECIFIC, 11),
    "Leak Detect": (0x0A, STATE, 30),
}


def _number(name):
    return list(SENSORS).index(name) + 1


def _commands(name, kind, event, entity, unit=0, reading=0, limits=(0,) * 6):
    """A full sensor record (IPMI 2.0, table 43-1), and the sensor that it describes."""
    number, analog = _number(name), event == THRESHOLD
    lnr, lcr, lnc, unr, ucr, unc = limits
    body = [
        0x20,
        0,
        number,
        entity,
        1,
        0x7F,
        0x68,
        kind,
        event,
        0,
        0,
        0,
        0,
        *([0x3F, 0x3F] if analog else [0xFF, 0x7F]),
    ]
    body += [0 if analog else 0xC0, unit, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 0, unr, ucr, unc, lnr, lcr, lnc]
    body += [0, 0, 0, 0, 0, 0xC0 | len(name), *name.encode()]
    yield f"main_sdr_add 0x20 {' '.join(map(hex, [number, 0, 0x51, 1, len(body), *body]))}"
    yield f"sensor_add 0x20 0 {number} {kind} {event}"
    yield f"sensor_set_event_support 0x20 0 {number} enable scanning per-state{' ' + '1' * 15}{(' ' + '1' * 15) * 3}"
    if analog:
        yield f"sensor_set_threshold 0x20 0 {number} settable 111111 {unr} {ucr} {unc} {lnr} {lcr} {lnc}"
        yield f"sensor_set_value 0x20 0 {number} {reading} 0"


class Bmc:
    """`values` are readings, and `states` the bits that are set, by the sensor's name."""

    def __init__(self, folder, values=(), states=(), entries=100):
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        lines = [_MACHINE.format(entries=entries), *(c for n, s in SENSORS.items() for c in _commands(n, *s))]
        lines += [f"sensor_set_value 0x20 0 {_number(name)} {value} 0" for name, value in dict(values).items()]
        lines += [f"sensor_set_bit 0x20 0 {_number(name)} {bit} 1 0" for name, bit in states]
        folder.mkdir()
        (folder / "lan.conf").write_text(_LAN.format(port=port))
        (folder / "commands").write_text("\n".join([*lines, "mc_enable 0x20\n"]))
        self.ipmitool = [require("ipmitool"), "-I", "lan", "-H", "127.0.0.1", "-p", str(port), "-U", "bed", "-P", "bed"]
        arguments = ["-c", folder / "lan.conf", "-f", folder / "commands", "-s", folder, "-n"]
        self.process = subprocess.Popen([require("ipmi_sim"), *arguments], stdin=subprocess.DEVNULL)
        wait_until(lambda: subprocess.run([*self.ipmitool, "-N1", "mc", "info"], capture_output=True).returncode == 0)

    def ask(self, *words):
        return subprocess.run([*self.ipmitool, *words], check=True, capture_output=True, text=True).stdout

    def set_clock(self, ahead):
        self.ask("raw", "0x0a", "0x49", *map(hex, struct.pack("<I", int(time.time() + ahead))))

    def log(self, name, offset, asserted=True):
        """Adds an entry, which the BMC stamps with its own time."""
        kind, event = SENSORS[name][:2]
        record = [
            0,
            0,
            2,
            0,
            0,
            0,
            0,
            0x20,
            0,
            4,
            kind,
            _number(name),
            event | (0 if asserted else 0x80),
            offset,
            255,
            255,
        ]
        self.ask("raw", "0x0a", "0x44", *map(hex, record))

    def stop(self):
        self.process.kill()
        self.process.wait()

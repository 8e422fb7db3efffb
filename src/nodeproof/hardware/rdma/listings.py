"""Saved output of ibstat, ibstatus and ibv_devinfo."""

import re
from collections.abc import Iterator, Mapping

from nodeproof.hardware.rdma.facts import VIRTUAL_MODELS, Port, Ports, guid_in, number_in, state_of
from nodeproof.model.text import one_line

_DEVICE = re.compile(
    r"^[ \t]*(?:CA:? '([\w.-]+)'|hca_id:[ \t]+([\w.-]+)|Infiniband device '([\w.-]+)'(?= port \d+ status:))", re.M
)
SIGNS = ("CA '", "CA: '", "hca_id:", "Infiniband device '")
_PORT = re.compile(r"^[ \t]*[Pp]ort:?[ \t]+(\d{1,3})(?: status)?:?[ \t]*$", re.M)
_FIELD = re.compile(r"^[ \t]*(\w[\w ]*):[ \t]*(.*)$", re.M)
_FAILURE = re.compile(
    r"^(?:ibpanic: .*|Failed to get IB devices list.*|No IB devices found"
    r"|Failed to (?:open device|query (?:port|device)).*|IB device '.*' wasn't found)$",
    re.M,
)


_STATE = re.compile(r"^(?=[ \t]*[Ss]tate:)", re.M)
# ibv_devinfo gives each code in brackets, after "invalid" if it is older than the card. The speed is one lane's Gb/s.
_LANES = {1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
_SPEEDS = {1: 2.5, 2: 5, 4: 10, 8: 10, 16: 14, 32: 25, 64: 50, 128: 100, 256: 200}


def recognise(text: str) -> bool:
    if any(mark in text for mark in SIGNS) and _DEVICE.search(text):
        return True
    return len(text) < 4000 and bool(_FAILURE.search(text))


def parse(text: str) -> Ports:
    failure = _FAILURE.search(text)
    problem = one_line(failure[0]) if failure else ""
    ports: dict[str, Port] = {}
    for name, block in _blocks(text):
        head, *rest = _PORT.split(block)
        device = _fields(head)
        if not rest:
            # Output that went through grep may have lost its ports' headings.
            rest = [part for n, body in enumerate(_STATE.split(block)[1:], 1) for part in (str(n), body)]
        listed = [_port(name, int(n), device, _fields(body)) for n, body in zip(rest[::2], rest[1::2], strict=True)]
        announced = number_in(device.get("number of ports") or device.get("phys port cnt", "")) or 1
        # The link layer is the last thing that each of these tools says of a port's link.
        if len(listed) < announced or not all(port.state and port.layer for port in listed):
            problem = problem or f"the output is cut off or filtered at {name}"
        for port in (port for port in listed if port.state):
            earlier = ports.get(port.label, port)
            if port.state != earlier.state or (port.rate and earlier.rate and abs(port.rate / earlier.rate - 1) > 0.1):
                problem = problem or f"{port.label} is listed twice, and differs: give each node or reading a file"
            ports[port.label] = port if port.rate else earlier
    return Ports(list(ports.values()), problem)


def _blocks(text: str) -> Iterator[tuple[str, str]]:
    starts = list(_DEVICE.finditer(text))
    for number, start in enumerate(starts, 1):
        end = starts[number].start() if number < len(starts) else len(text)
        yield start[1] or start[2] or start[3], text[start.end() : end]


def _fields(text: str) -> dict[str, str]:
    return {name.lower().replace("_", " "): value.strip() for name, value in _FIELD.findall(text)}


def _coded(text: str, codes: Mapping[int, float]) -> float | None:
    code = re.search(r"invalid.*\((\d{1,4})\)", text)
    return codes.get(int(code[1])) if code else number_in(text)


def _port(name: str, number: int, device: dict[str, str], port: dict[str, str]) -> Port:
    model = device.get("ca type") or device.get("vendor part id", "")
    lanes, speed = _coded(port.get("active width", ""), _LANES), _coded(port.get("active speed", ""), _SPEEDS)
    physical = re.search(r"[A-Za-z_]+", port.get("physical state") or port.get("phys state", ""))
    return Port(
        device=name,
        number=number,
        state=state_of(port.get("state", "")),
        physical=physical[0] if physical else "",
        rate=lanes * speed if lanes and speed else number_in(port.get("rate", "")),
        layer=port.get("link layer", ""),
        vendor=device.get("vendor id", ""),
        model=model,
        board=device.get("board id", ""),
        card=device.get("system image guid") or device.get("sys image guid", ""),
        guid=guid_in(port.get("port guid") or device.get("node guid", "")),
        firmware=device.get("firmware version") or device.get("fw ver", ""),
        virtual=number_in(model) in VIRTUAL_MODELS,
    )

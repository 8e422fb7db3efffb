"""Runs a benchmark's server and client against each other on one node, and splits up what they printed."""

import re
from dataclasses import dataclass

from nodeproof.model.text import last_line

GIVE_UP_AFTER = 3
"""This many runs that time out before any has worked end the test: the fault is then not one card's."""

# pair NAME SERVER_PORT_FLAG CLIENT_PORT_FLAG COMMAND...
# The client starts only once the server listens, on a port that was free. `$limit` bounds each of them in seconds.
PAIR = rf"""
worked=0 stuck=0
hopeless() {{ [ "$worked" -eq 0 ] && [ "$stuck" -ge {GIVE_UP_AFTER} ]; }}
socket() {{ grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$port") [0-9A-F:]+ $1" /proc/net/tcp /proc/net/tcp6; }}
pair() {{
    name=$1 listen=$2 connect=$3
    shift 3
    for _ in 1 2 3 4 5 6 7 8; do
        port=$((20000 + $(od -An -N2 -tu2 /dev/urandom) % 10000))
        socket '' || break
    done
    timeout -k 2 "$limit" "$@" "$listen" "$port" >"$NODEPROOF_SCRATCH/server" 2>&1 &
    server=$!
    while kill -0 "$server" 2>/dev/null && ! socket 0A; do sleep 0.05; done
    : >"$NODEPROOF_SCRATCH/client"
    client=none
    if kill -0 "$server" 2>/dev/null; then
        timeout -k 2 "$limit" "$@" "$connect" "$port" 127.0.0.1 >"$NODEPROOF_SCRATCH/client" 2>&1
        client=$?
        [ "$client" -eq 0 ] || kill "$server" 2>/dev/null
    fi
    wait "$server" 2>/dev/null
    served=$?
    case $client:$served in 0:0) worked=$((worked + 1)) ;; *124* | *137*) stuck=$((stuck + 1)) ;; esac
    printf '== run %s client=%s server=%s\n' "$name" "$client" "$served"
    head -c 20000 "$NODEPROOF_SCRATCH/client"
    printf '\n== server\n'
    tail -n 8 "$NODEPROOF_SCRATCH/server"
    echo
    [ "$client:$served" = 0:0 ]
}}
"""

_RUN = re.compile(r"^== run (\S+) client=(\w+) server=(\d+)\n", re.M)
_DEADLINE = ("124", "137")
_SET_UP = re.compile(
    r"Cannot allocate memory|Couldn't allocate MR|Address already in use|Permission denied|Operation not permitted"
    r"|Too many open files|error while loading shared|Connection refused|Couldn't connect to"
)


@dataclass(frozen=True)
class Exchange:
    name: str
    output: str
    """The client's."""
    server_output: str = ""
    failure: str = ""
    set_up: bool = False
    """The failure came before any traffic, or from a limit of the operating system."""

    @property
    def lines(self) -> list[str]:
        return [line for line in f"{self.output}\n{self.server_output}".splitlines() if line.strip("- ")]


def exchanges(text: str) -> list[Exchange]:
    parts = _RUN.split(text)[1:]
    found = []
    for name, client, server, body in zip(parts[::4], parts[1::4], parts[2::4], parts[3::4], strict=True):
        output, _, rest = body.partition("\n== server\n")
        served = rest.partition("\n== ")[0]
        failure = _failure(client, server, output, served)
        set_up = bool(failure) and (client == "none" or bool(_SET_UP.search(output + served)))
        found.append(Exchange(name, output, served, failure, set_up))
    return found


def _failure(client: str, server: str, output: str, served: str) -> str:
    if client == "none":
        cause = "it did not listen before its deadline" if server in _DEADLINE else last_line(served)
        return f"the server never started: {cause or f'it exited with {server}'}"
    if client in _DEADLINE or server in _DEADLINE:
        return "it did not finish within its deadline"
    if client != "0":
        return f"the client exited with {client}: {last_line(output) or last_line(served) or 'it printed nothing'}"
    return "" if server == "0" else f"the server exited with {server}: {last_line(served) or 'it printed nothing'}"

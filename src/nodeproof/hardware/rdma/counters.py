"""What the ports' counters mean, and how far they moved between two readings."""

import statistics
from typing import NamedTuple

from nodeproof.hardware.rdma.facts import Port, Ports


class Counter(NamedTuple):
    bits: int
    notable: int
    """A count below this is seen on good links."""
    meaning: str


# The widths are those of InfiniBand's PortCounters, from Linux's drivers/infiniband/core/sysfs.c.
LINK = {
    "symbol_error": Counter(16, 120, "symbol errors"),
    "link_downed": Counter(8, 1, "link drops"),
    "link_error_recovery": Counter(8, 5, "link retrainings"),
    "local_link_integrity_errors": Counter(4, 1, "link integrity errors"),
    "excessive_buffer_overrun_errors": Counter(4, 1, "receive buffer overruns"),
    "port_rcv_errors": Counter(16, 100, "damaged packets received"),
    "port_rcv_remote_physical_errors": Counter(16, 100, "packets damaged further away"),
}
BROKEN_LINK = ("local_link_integrity_errors", "excessive_buffer_overrun_errors")
"""Each counts the crossing of an error threshold of the port's own, so one is already too many."""

# Congestion, a job's bug or a peer that died raises these as well, so their totals say nothing of this node.
TRANSPORT = {
    "port_xmit_discards": Counter(16, 100, "packets discarded"),
    "rnr_nak_retry_err": Counter(32, 1, "transfers given up because the receiver was not ready"),
    "local_ack_timeout_err": Counter(32, 100, "acknowledgements that timed out"),
    "packet_seq_err": Counter(32, 1000, "packet sequence errors"),
    "out_of_sequence": Counter(32, 1000, "packets out of sequence"),
    "req_cqe_error": Counter(32, 100, "failed requests"),
    "roce_slow_restart": Counter(32, 1000, "slow restarts"),
}
_CEILINGS = {name: 2**counter.bits - 1 for name, counter in (LINK | TRANSPORT).items()}
_CEILINGS |= {"VL15_dropped": 2**16 - 1, "port_xmit_wait": 2**32 - 1}

EFA_UNANSWERED = "no_completion_cmds"
EFA_ERRORS = {
    "rx_drops": "received packets dropped",
    "rdma_read_wr_err": "failed RDMA reads",
    "rdma_write_wr_err": "failed RDMA writes",
    "retrans_timeout_events": "retransmission timeouts",
    "unresponsive_remote_events": "times that a peer did not answer",
    "impaired_remote_conn_events": "impaired connections to a peer",
}


def saturated(port: Port) -> list[str]:
    """The counters that have stopped at their ceiling, and so can show no rise."""
    return [name for name, value in port.counters.items() if value is not None and value == _CEILINGS.get(name)]


def usual_total(name: str, port: Port, among: list[Port]) -> int:
    """The median of a counter on the other ports."""
    totals = [total for other in among if other is not port and (total := other.counters.get(name)) is not None]
    return statistics.median_low(totals or [0])


def rises(before: Port, after: Port) -> dict[str, int]:
    """For each counter that both readings hold. One that fell was cleared, so all that it now holds is new."""
    return {
        name: new - old if new >= old else new
        for name, new in after.counters.items()
        if new is not None and (old := before.counters.get(name)) is not None
    }


def cleared(before: Port, after: Port) -> list[str]:
    return [name for name in rises(before, after) if (after.counters[name] or 0) < (before.counters[name] or 0)]


def seconds_between(before: Ports, after: Ports) -> float:
    return max((after.uptime or 0) - (before.uptime or 0), 1)

"""The events of `watch` and the prolog, in the shape of those of HyperPod's health-monitoring agent."""

from typing import Literal, NamedTuple

import msgspec

from nodeproof.model.finding import Finding
from nodeproof.model.text import SIGNATURE, defused, one_line, timestamp
from nodeproof.model.verdict import Verdict
from nodeproof.recovery import breaker

SCHEMA = 1

State = Literal["started", "worsened", "changed", "cleared"]

_REASONS = {"node.unreachable": ("NodeUnreadable", "NodeReadable"), breaker.CODE: ("BreakerTripped", "BreakerCleared")}
_LINK_STATE = ("port.down", "port.link-drops", "port.slow")
# By how a check's name starts. The first that fits counts, and any other check is the site's own.
_CLASSES = (
    (("ib_ports", "ib_card_count", "ib_link_state"), "IB", "IbLinkStateWatch"),
    (("ib_",), "IB", "IbErrorWatch"),
    (("card_pcie", "port_settings"), "IB", "IbLinkStateWatch"),
    (("efa_",), "EFA", "EfaWatch"),
    (("ena_",), "NIC", "EnaWatch"),
    (("xid",), "GPU", "GpuXidWatch"),
    (("sxid",), "NVSwitch", "NvSwitchSxidWatch"),
    (("nvswitch_", "fabric_", "imex", "rack_domain"), "NVSwitch", "NvSwitchWatch"),
    (("nvlink_",), "GPU", "GpuNvlinkWatch"),
    (("gpu_ecc", "row_remapping", "retired_pages", "sram_threshold"), "GPU", "GpuMemWatch"),
    (("dcgm_",), "GPU", "GpuPolicyWatch"),
    (("gpu_", "recovery_action", "mig"), "GPU", "GpuWatch"),
    (("neuron_",), "Neuron", "NeuronWatch"),
    (("kernel_log", "machine_checks", "pcie_errors", "storage_errors"), "Host", "PlatformErrorWatch"),
    (("other_device_errors", "earlier_boot", "bmc"), "Host", "PlatformErrorWatch"),
    (("acs", "iommu", "gpudirect", "cpu_governor", "memlock", "disk_count", "like_nodes"), "Host", "HostWatch"),
    (("cpu_count", "memory_size", "disks", "host_size", "clock", "versions"), "Host", "HostWatch"),
    (("kernel_version", "driver_version", "firmware_version", "nccl_version"), "Host", "VersionWatch"),
    (("reachable", "tested", "parts", "accelerators"), "Node", "NodeReadWatch"),
    (("recovery",), "Node", "RecoveryWatch"),
)


class NodeEvent(NamedTuple):
    node: str
    instance_id: str
    node_verdict: Verdict
    time: float
    state: State
    finding: Finding
    evidence: tuple[str, ...] = ()

    def encode(self, event_id: str) -> bytes:
        finding, cleared, now = self.finding, self.state == "cleared", timestamp(self.time)
        classes = (found for starts, *found in _CLASSES if finding.check.startswith(starts))
        component_class, check_name = next(classes, ("Site", "SiteWatch"))
        if component_class == "IB" and finding.code.startswith(_LINK_STATE):
            check_name = "IbLinkStateWatch"
        message = f"no longer seen: {finding.text}" if cleared else " | ".join([finding.text, *self.evidence[-4:]])
        event = {
            **SIGNATURE,
            "schema": SCHEMA,
            "id": event_id,
            "level": "info",
            "ts": now,
            "msg": f"{self.node}: {finding.check} {self.state}",
            "details": {
                "severity": "info" if cleared else "warn",
                "timestamp": now,
                "reason": _reason(finding, cleared),
                "message": defused(one_line(message, 2000)),
            },
            "HealthMonitoringAgentDetectionEvent": "HealthEvent",
            "node": self.node,
            "instanceId": self.instance_id,
            "state": self.state,
            "verdict": Verdict.HEALTHY if cleared else finding.verdict,
            "nodeVerdict": self.node_verdict,
            "componentClass": component_class,
            "checkName": check_name,
            "check": finding.check,
            "code": finding.code,
            "component": finding.component,
        }
        return msgspec.json.encode(event)


def _reason(finding: Finding, cleared: bool) -> str:
    if finding.code in _REASONS:
        return _REASONS[finding.code][cleared]
    name = finding.check.title().replace("_", "")
    if cleared:
        return f"{name}Cleared"
    return name + (
        "HardwareFailure" if finding.verdict.condemns else "Warning" if finding.verdict.accepted else "Untested"
    )

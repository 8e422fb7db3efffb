"""The back end: a label, a taint, two conditions and events; eviction; and a repair by HyperPod, EC2 or the site."""

from collections.abc import Mapping, Sequence

from nodeproof.clients.aws import Aws
from nodeproof.clients.kubernetes.api import Api, KubernetesError, path
from nodeproof.clients.kubernetes.objects import Node
from nodeproof.model.errors import ServiceError
from nodeproof.recovery import ec2, site
from nodeproof.recovery.backend import Action, Backend, Mark, Member, Survey
from nodeproof.recovery.kubernetes import claims, conditions, ledger, pods
from nodeproof.recovery.kubernetes.claims import Claim

_HEALTH = "sagemaker.amazonaws.com/node-health-status"
_PENDING = {"reboot": "UnschedulablePendingReboot", "replace": "UnschedulablePendingReplacement"}


class KubernetesBackend(Backend):
    name = "kubernetes"

    def __init__(self, key: str = claims.KEY, commands: site.Commands | None = None, *, on_ec2: bool = False) -> None:
        self._key, self._commands = claims.check_key(key), commands or {}
        self._api, self._ec2 = Api(), Aws("ec2") if on_ec2 else None
        self._nodes: dict[str, Node] = {}

    def survey(self) -> Survey:
        self._nodes = {node.name: node for node in self._api.nodes()}
        return Survey({name: self._member(node) for name, node in self._nodes.items()}, ledger.read(self._api))

    def count(self, member: Member, when: int) -> None:
        ledger.write(self._api, member.name, when)

    def mark(self, member: Member, mark: Mark, evict_at: float | None = None) -> None:
        def change(node: Node) -> claims.Patch:
            if rival := claims.rival(node, self._key):
                raise ServiceError(f"{node.name} is left alone: {rival}")
            earlier = claims.in_force(node)
            return claims.put(node, Claim(key=earlier.key if earlier else self._key, mark=mark))

        if (node := claims.edit(self._api, member.name, change)) is None:
            return
        self._nodes[node.name] = node
        self.beat(member)
        if member.mark is None or evict_at is not None:
            for pod in pods.holding(self._api, node.name):
                pods.warn(self._api, pod, mark, evict_at)

    def drain(self, member: Member) -> str:
        return pods.evict(self._api, member.name)

    def repair(self, members: Sequence[Member], action: Action) -> Mapping[str, str]:
        if action in self._commands:
            return site.repair(self._commands[action], members, action)
        managed = [member for member in members if self._managed(member)]
        refusals = {}
        for member in managed:
            try:
                self._api.patch(path("nodes", member.name), {"metadata": {"labels": {_HEALTH: _PENDING[action]}}}, Node)
            except KubernetesError as error:
                if not 400 <= error.status < 500:
                    raise
                refusals[member.name] = str(error)
        if self._ec2:
            refusals |= ec2.repair(self._ec2, [member for member in members if member not in managed], action)
        return refusals

    def restore(self, member: Member) -> None:
        """The conditions go first: once the annotation has gone, nothing shows that they are ours."""
        node = self._api.node(member.name)
        if node is None or (claim := claims.recorded(node)) is None:
            return
        updates = [conditions.anomaly(node, False, claims.kind(claim.mark), "nodeproof has returned it to service")]
        if conditions.progress(node) in ("InProgress", "Failed"):
            updates.append(conditions.healing(node, "Success", "back in service"))
        conditions.write(self._api, node, *updates)
        claims.edit(self._api, member.name, claims.lift)

    def means(self, member: Member, action: Action) -> str:
        if action in self._commands:
            return site.MEANS
        if self._managed(member):
            return f"HyperPod's label {_PENDING[action]}"
        return ec2.MEANS[action] if self._ec2 and member.instance_id else ""

    def show(self, member: Member, message: str, *, failed: bool = False) -> None:
        node = self._nodes[member.name]
        self._write(node, conditions.healing(node, "Failed" if failed else "InProgress", message))

    def beat(self, member: Member) -> None:
        node = self._nodes[member.name]
        if claim := claims.in_force(node):
            self._write(node, conditions.anomaly(node, True, claims.kind(claim.mark), claim.mark.reason))

    def _write(self, node: Node, update: conditions.Update) -> None:
        self._nodes[node.name] = conditions.write(self._api, node, update)

    def _managed(self, member: Member) -> bool:
        return _HEALTH in self._nodes[member.name].metadata.labels

    def _member(self, node: Node) -> Member:
        claim, health = claims.in_force(node), node.metadata.labels.get(_HEALTH, "Schedulable")
        held = claims.rival(node, self._key)
        if not claim:
            held = held or ("it is cordoned" if node.spec.unschedulable else "")
            held = held or ("" if health == "Schedulable" else f"HyperPod has it as {health}")
        return Member(
            name=node.name,
            aliases=tuple(address.address for address in node.status.addresses),
            instance_id=node.instance_id,
            boot_id=node.status.node_info.boot_id,
            protected="a control-plane node" if node.control_plane else "",
            held=held,
            mark=claim.mark if claim else None,
            repairing=health != "Schedulable",
        )

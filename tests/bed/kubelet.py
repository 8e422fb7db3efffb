"""A stand-in kubelet for the nodes of a bed, behind a real API server. It needs root.

A pod's container is in its node's process and host-name namespaces, with a root of its own: this machine's /usr and
/etc as the image, an empty /tmp, and the pod's volumes. When the pod ends, all that was started in it is killed.
"""

import base64
import contextlib
import json
import os
import signal
import ssl
import subprocess
import threading
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from urllib3.exceptions import HTTPError
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from bed.sshd import NO_SLURM, SEARCH_PATH, child_of, unavailable, wait_until
from nodeproof.transport.pods.options import IMAGE

GPU = "nvidia.com/gpu"
_START = """mount -a -T "$0.fstab" && exec chroot "$0" /bin/sh -c 'echo; exec "$@" >/dev/null' sh "$@" """


class Container:
    def __init__(self, node, pod):
        self.node, self.pod, spec = node, pod, pod["spec"]
        (main,), uid = spec["containers"], pod["metadata"]["uid"]
        assert main["securityContext"]["privileged"] and spec["hostPID"] and spec["hostNetwork"] and spec["hostIPC"]
        self.ended = threading.Event()
        self.mark = f"BED_CONTAINER={uid}"
        self.environment = {
            "PATH": node.path,
            "HOME": str(node.home),
            "LD_LIBRARY_PATH": f"{node.home}/lib",
            "SLURM_CONF": NO_SLURM,
            "BED_CONTAINER": uid,
        }
        root = node.bed.folder / f"container-{uid}"
        (root / "tmp").mkdir(parents=True)
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        paths = {volume["name"]: volume["hostPath"]["path"] for volume in spec["volumes"]}
        # A plain bind leaves out what the node has mounted over its own programs.
        mounts = [(folder, folder, "bind,ro") for folder in ("/usr", "/etc")]
        mounts += [(paths[mount["name"]], mount["mountPath"], "rbind") for mount in main["volumeMounts"]]
        mounts += [(folder, folder, "rbind") for folder in ("/proc", "/sys", "/dev")]
        for _, target, _ in mounts:
            (root / target[1:]).mkdir(parents=True, exist_ok=True)
        Path(f"{root}.fstab").write_text("".join(f"{a} {root}{b} none {how}\n" for a, b, how in mounts))
        enter = ["/usr/bin/nsenter", "-t", node.init, "-m", "-u", "-p", "/usr/bin/unshare", "-m", "/bin/dash", "-c"]
        command = [word.replace("$$", "$") for word in main["command"]]  # As Kubernetes does.
        self.process = subprocess.Popen(
            [*enter, _START, root, *command],
            env=self.environment | {"PATH": SEARCH_PATH},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        with self.process.stdout as started:
            assert started.readline()
        self.pid = child_of(self.process)

    def execute(self, command):
        pipe, enter = subprocess.PIPE, ["/usr/bin/nsenter", "-t", self.pid, "-m", "-u", "-p", "-r", "-w"]
        argv = [*enter, f"/usr/bin/{command[0]}", *command[1:]]
        return subprocess.Popen(argv, env=self.environment, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0)

    def end(self, grace):
        if not self.ended.is_set():
            with contextlib.suppress(OSError, ValueError):
                os.kill(int(self.pid), signal.SIGTERM)
            self.ended.wait(grace)
        # The node's own /proc lists only its processes, so that is where they are looked for.
        with contextlib.suppress(OSError, AttributeError):
            left = [path.parent.name for path in (self.node.root / "proc").glob("[0-9]*/environ") if self._has(path)]
            if left:
                subprocess.run(["nsenter", "-t", self.node.init, "-p", "kill", "-KILL", *left], capture_output=True)

    def _has(self, environ):
        with contextlib.suppress(OSError):
            return self.mark.encode() in environ.read_bytes()


class Kubelet:
    """`images` maps each that can be pulled to the secret that it needs. `seen` has every pod that it was given."""

    def __init__(self, kube, bed):
        if os.getuid():
            unavailable("the stand-in kubelet needs root")
        self.kube, self.bed = kube, bed
        self.images, self.execs, self.seen = {IMAGE: ""}, Counter(), {}
        self.containers, self._streams, self._claims = {}, set(), {}
        self._closed, self._work = False, {}
        tls = self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(kube.authority, kube.authority.with_suffix(".key"))
        settings = {"subprotocols": ["v4.channel.k8s.io"], "ping_interval": None, "compression": None, "backlog": 256}
        self._server = serve(self._exec, "127.0.0.1", 0, ssl=tls, close_timeout=0.1, **settings)
        self._servers = [self._server]
        for work in (self._server.serve_forever, self._watch):
            threading.Thread(target=work, daemon=True).start()

    def register(self, name, gpus=8, **settings):
        """A node that is not the bed's has no kubelet."""
        self.kube.add_node(name, address="127.0.0.1", **settings)
        resources = {"cpu": "8", "memory": "8Gi", "pods": "110", GPU: str(gpus)}
        port = {"kubeletEndpoint": {"Port": self._server.socket.getsockname()[1]}}
        self.kube.set_status(name, capacity=resources, allocatable=resources, daemonEndpoints=port)
        if name in self.bed.nodes:
            self._work[name] = ThreadPoolExecutor(1)

    def webhook(self, namespace):
        """Serves an admission webhook that denies every pod of a namespace. Gives its configuration."""
        server = HTTPServer(("127.0.0.1", 0), _Denial)
        server.socket = self._tls.wrap_socket(server.socket, server_side=True)
        self._servers.append(server)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        authority = base64.b64encode(self.kube.authority.read_bytes()).decode()
        return {
            "name": "policy.bed.invalid",
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}", "caBundle": authority},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }

    def cut(self):
        """Drops every stream, with no status. Their processes do not hear of it."""
        for stream in list(self._streams):
            with contextlib.suppress(OSError):
                stream.socket.shutdown(2)

    def close(self):
        self._closed = True
        self.cut()
        for server in self._servers:
            server.shutdown()

    def _watch(self):
        while not self._closed:
            with contextlib.suppress(HTTPError, OSError, ValueError, KeyError):
                for line in self.kube.watch("/api/v1/pods"):
                    event = json.loads(line)
                    if self._closed:
                        return
                    if work := self._work.get(event["object"]["spec"].get("nodeName")):
                        done = work.submit(self._sync, event["object"], event["type"] == "DELETED")
                        done.add_done_callback(Future.result)  # An error is logged.
            threading.Event().wait(0.2)

    def _sync(self, pod, gone):
        about, uid = pod["metadata"], pod["metadata"]["uid"]
        if gone or "deletionTimestamp" in about:
            if container := self.containers.pop(uid, None):
                container.end(max(2, about.get("deletionGracePeriodSeconds", 0)))
            self._claims.pop(uid, None)
            if not gone:
                self._send("DELETE", pod, "", {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
        elif uid not in self.seen:
            self.seen[uid] = pod
            self._admit(pod)

    def _admit(self, pod):
        spec, uid = pod["spec"], pod["metadata"]["uid"]
        main, name = spec["containers"][0], spec["nodeName"]
        wanted = int(main["resources"].get("limits", {}).get(GPU, 0))
        taken = sum(count for node, count in list(self._claims.values()) if node == name)
        secrets = ["", *(secret["name"] for secret in spec.get("imagePullSecrets", []))]
        if wanted and wanted + taken > int(self.kube.node(name)["status"]["allocatable"][GPU]):
            return self._report(pod, phase="Failed", reason=f"OutOf{GPU}", message="Node didn't have enough resource")
        self._claims[uid] = (name, wanted)
        if "command" not in main:
            return self._report(pod, phase="Running")
        if self.images.get(main["image"]) not in secrets:
            waiting = {"reason": "ErrImagePull", "message": f"{name} failed to pull {main['image']}: not found"}
            return self._report(pod, {"waiting": waiting}, phase="Pending")
        container = self.containers[uid] = Container(self.bed.nodes[name], pod)
        threading.Thread(target=self._outlive, args=[container], daemon=True).start()
        return self._report(pod, {"running": {}}, phase="Running")

    def _outlive(self, container):
        """A container ends by itself, or with its node."""
        container.process.wait()
        container.ended.set()
        if self.containers.pop(uid := container.pod["metadata"]["uid"], None):
            container.end(0)
            self._claims.pop(uid, None)
            self._report(container.pod, {"terminated": {"exitCode": 255, "reason": "Unknown"}}, phase="Failed")

    def _report(self, pod, state=None, **status):
        main = pod["spec"]["containers"][0]
        if state:
            known = {"name": main["name"], "image": main["image"], "imageID": "", "ready": False, "restartCount": 0}
            status["containerStatuses"] = [known | {"state": dict.fromkeys(("running", "waiting")) | state}]
        self._send("PATCH", pod, "/status", {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status})

    def _send(self, method, pod, part, body):
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}{part}"

        def answered():
            with contextlib.suppress(HTTPError):
                return self._closed or self.kube.send(method, path, body).status not in (429, 500, 503)

        wait_until(answered, 180)

    def _exec(self, stream):
        url = urlsplit(stream.request.path)
        name = url.path.split("/")[3]
        container = next((one for one in list(self.containers.values()) if one.pod["metadata"]["name"] == name), None)
        if container is None:
            return stream.send(b'\3{"status": "Failure", "message": "container not found"}')
        self.execs[container.node.name] += 1
        process = container.execute(parse_qs(url.query)["command"])
        self._streams.add(stream)
        threading.Thread(target=_report_all, args=[process, stream], daemon=True).start()
        with contextlib.suppress(ConnectionClosed, OSError, ValueError):
            for message in stream:
                process.stdin.write(message[1:])
        # Like some runtimes, it leaves the process's input open. Its output is dropped.
        self._streams.discard(stream)
        return None


class _Denial(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        said = f"{request['name']} may not be privileged on {request['object']['spec']['nodeName']}"
        review["response"] = {"uid": request["uid"], "allowed": False, "status": {"message": said}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


def _report_all(process, stream):
    def carry(channel, pipe):
        with pipe:
            while data := pipe.read(32768):
                with contextlib.suppress(ConnectionClosed, OSError):
                    stream.send(channel + data)

    errors = threading.Thread(target=carry, args=[b"\2", process.stderr], daemon=True)
    errors.start()
    carry(b"\1", process.stdout)
    errors.join()
    status = {"status": "Failure", "reason": "NonZeroExitCode"} if process.wait() else {"status": "Success"}
    with contextlib.suppress(ConnectionClosed, OSError):
        process.stdin.close()
        stream.send(b"\3" + json.dumps(status).encode())
        stream.close()

"""A TCP relay in front of a node, which can be cut or made to carry nothing."""

import contextlib
import socket
import threading


class Wire:
    def __init__(self, port, idle=None):
        """As a load balancer does, it ends a connection that has carried nothing for `idle` seconds."""
        self._idle = idle
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self._target = self._listener.getsockname()[1], ("127.0.0.1", port)
        self._ends = []
        self._carrying = threading.Event()
        self._carrying.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Ends the connections that there are. New ones work."""
        ends, self._ends = self._ends, []
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def partition(self, seconds):
        self._carrying.clear()
        healing = threading.Timer(seconds, self._carrying.set)
        healing.daemon = True
        healing.start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                try:
                    far = socket.create_connection(self._target)
                except OSError:
                    near.close()
                    continue
                self._ends += [near, far]
                far.settimeout(self._idle)
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self._carrying.wait()
                sink.sendall(data)
        self._carrying.wait()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

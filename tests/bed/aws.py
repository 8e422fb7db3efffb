"""AWS on loopback: moto, behind a front that records each call and can answer it in moto's place."""

import json
import logging
import os
import threading
from collections import defaultdict
from dataclasses import dataclass
from io import BytesIO
from urllib.parse import parse_qsl

REGION = "us-west-2"
ACCOUNT = "123456789012"


@dataclass
class Refusal(Exception):
    code: str
    status: int = 400
    message: str = "refused by the test bed"


THROTTLED = Refusal("ThrottlingException", message="Rate exceeded")


class AwsBed:
    def __init__(self):
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.calls = []
        """Each operation's name, with its request."""
        self.handlers = {}
        """By operation: a function of the request that gives the reply, raises a Refusal, or gives None for moto's."""
        self.refusals = defaultdict(list)
        """By operation: what its next calls get. None lets one through."""
        self._moto = None
        self._lock = threading.Lock()
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.port}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "x",
            "AWS_SECRET_ACCESS_KEY": "x",
            "AWS_REGION": REGION,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "BOTO_CONFIG": os.devnull,
            "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def client(self, service):
        import boto3

        return boto3.client(service, REGION, endpoint_url=self.url, aws_access_key_id="x", aws_secret_access_key="x")

    def requests(self, operation):
        return [request for name, request in self.calls if name == operation]

    def logs(self, group):
        """The messages in each of the group's streams."""
        logs = self.client("logs")
        pages = logs.get_paginator("describe_log_streams").paginate(logGroupName=group)
        return {
            name: [event["message"] for event in logs.get_log_events(logGroupName=group, logStreamName=name)["events"]]
            for name in pages.search("logStreams[].logStreamName")
        }

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
        if self._moto:
            from moto.core.base_backend import BackendDict

            BackendDict.reset()

    def _serve(self, environ, start_response):
        from werkzeug import Request, Response

        body = Request(environ).get_data()
        environ["wsgi.input"] = BytesIO(body)
        target = environ.get("HTTP_X_AMZ_TARGET")  # EC2 takes a form and gives XML; the others speak JSON.
        request = json.loads(body) if target else dict(parse_qsl(body.decode(), keep_blank_values=True))
        operation = target.rpartition(".")[2] if target else request["Action"]
        self.calls.append((operation, request))
        try:
            if self.refusals[operation] and (refusal := self.refusals[operation].pop(0)):
                raise refusal
            reply = self.handlers.get(operation, lambda _: None)(request)
        except Refusal as refusal:
            xml = f"<Error><Code>{refusal.code}</Code><Message>{refusal.message}</Message></Error>"
            error = json.dumps({"__type": refusal.code, "message": refusal.message})
            text = error if target else f"<Response><Errors>{xml}</Errors></Response>"
            return Response(text, refusal.status)(environ, start_response)
        if reply is not None:
            return Response(json.dumps(reply) if target else reply)(environ, start_response)
        with self._lock:
            if self._moto is None:
                from moto.server import DomainDispatcherApplication, create_backend_app

                self._moto = DomainDispatcherApplication(create_backend_app)
            return self._moto(environ, start_response)

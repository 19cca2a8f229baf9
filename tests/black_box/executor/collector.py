"""Takes OTLP over HTTP. Prints its port, and then each span as a line of JSON."""

import json
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status


def values(attributes: Iterable[KeyValue]) -> dict[str, object]:
    return {
        pair.key: pair.value.int_value if pair.value.HasField("int_value") else pair.value.string_value
        for pair in attributes
    }


def describe(span: Span) -> dict[str, object]:
    return {
        "trace": span.trace_id.hex(),
        "span": span.span_id.hex(),
        "parent": span.parent_span_id.hex(),
        "state": span.trace_state,
        "name": span.name,
        "start": span.start_time_unix_nano,
        "end": span.end_time_unix_nano,
        "error": span.status.message if span.status.code == Status.STATUS_CODE_ERROR else None,
        **values(span.attributes),
    }


class Collector(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        if self.path != "/v1/traces" or self.headers["Content-Type"] != "application/x-protobuf":
            self.send_error(404)
            return
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        for resource in request.resource_spans:
            shared = {"api_key": self.headers["X-Api-Key"], **values(resource.resource.attributes)}
            for scope in resource.scope_spans:
                for span in scope.spans:
                    print(json.dumps({**shared, **describe(span)}), flush=True)
        self.send_response(200)
        self.end_headers()


server = HTTPServer(("127.0.0.1", 0), Collector)
print(server.server_port, flush=True)
server.serve_forever()

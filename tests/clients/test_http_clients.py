"""The errors of HTTP clients and cloud SDKs, raised by the real libraries against loopback stubs."""

from concurrent.futures import ThreadPoolExecutor

import anthropic
import botocore.config
import botocore.session
import clickhouse_connect
import grpc
import httpx2
import openai
import opensearchpy
import opensearchpy.helpers
import pytest
import requests
import stripe
from azure.core import PipelineClient
from azure.core.pipeline.policies import RetryPolicy
from azure.core.rest import HttpRequest
from google.api_core import exceptions, grpc_helpers, retry
from google.protobuf import any_pb2
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from tests.clients import stubs
from tests.clients.judging import BUG, OUTAGE, TIMEOUT, error_of, has_status, kinds, wait_after


def url(port):
    return f"http://127.0.0.1:{port}"


def with_httpx2(port, timeout=30):
    httpx2.get(url(port), timeout=timeout, trust_env=False).raise_for_status()


def with_openai(port, timeout=30):
    with openai.OpenAI(api_key="dummy", base_url=url(port), timeout=timeout, max_retries=0) as client:
        client.get("/models", cast_to=object)


def with_anthropic(port, timeout=30, stream=False):
    with anthropic.Anthropic(api_key="dummy", base_url=url(port), timeout=timeout, max_retries=0) as client:
        list(client.messages.create(model="none", max_tokens=1, messages=[], stream=stream))


def with_botocore(port, timeout=30):
    config = botocore.config.Config(read_timeout=timeout, retries={"total_max_attempts": 1}, proxies={})
    login = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region_name": "us-east-1"}
    botocore.session.Session().create_client("dynamodb", endpoint_url=url(port), config=config, **login).list_tables()


def with_azure(port, timeout=30):
    with PipelineClient(url(port), policies=[RetryPolicy.no_retries()]) as client:
        client.send_request(HttpRequest("GET", url(port)), read_timeout=timeout).raise_for_status()


def opensearch(port, timeout=30):
    return opensearchpy.OpenSearch(url(port), timeout=timeout, max_retries=0)


def with_opensearch(port, timeout=30):
    opensearch(port, timeout).info()


def with_stripe(port, timeout=30):
    options = {"base_addresses": {"api": url(port)}, "http_client": stripe.RequestsClient(timeout=timeout)}
    stripe.StripeClient("sk_test_dummy", max_network_retries=0, **options).v1.customers.list()


def with_clickhouse(port, timeout=30):
    clickhouse_connect.get_client(host="127.0.0.1", port=port, send_receive_timeout=timeout)


def with_google(port, timeout=30):
    raise exceptions.from_http_response(requests.get(url(port), timeout=timeout))


KEEP_HEADERS = [with_httpx2, with_openai, with_anthropic, with_botocore, with_azure, with_stripe, with_google]
every_client = pytest.mark.parametrize("call", [*KEEP_HEADERS, with_opensearch, with_clickhouse])


@every_client
def test_a_refused_connection_is_an_outage(call, closed_port):
    assert kinds(error_of(call, closed_port)) == OUTAGE


@every_client
def test_a_dropped_connection_is_an_outage(call, serve):
    assert kinds(error_of(call, serve(stubs.hang_up))) == OUTAGE


@every_client
def test_an_answer_cut_short_is_an_outage(call, serve):
    assert kinds(error_of(call, serve(stubs.http(200, missing_bytes=9)))) == OUTAGE


@every_client
def test_silence_is_a_time_out(call, silent_port):
    # clickhouse-connect takes only whole seconds.
    assert kinds(error_of(call, silent_port, 1 if call is with_clickhouse else 0.1)) == TIMEOUT


@every_client
@pytest.mark.parametrize(("status", "expected"), [(400, BUG), (404, BUG), (429, OUTAGE), (500, OUTAGE), (503, OUTAGE)])
def test_the_status_is_read(call, serve, status, expected):
    error = error_of(call, serve(stubs.http(status)))
    assert kinds(error) == expected
    assert has_status(error, status)


@every_client
def test_a_fallback_that_gets_404_during_an_outage_is_no_outage(call, serve, closed_port):
    def handler():
        try:
            call(closed_port)
        except Exception:
            call(serve(stubs.http(404)))

    assert kinds(error_of(handler)) == BUG


@pytest.mark.parametrize("call", KEEP_HEADERS)
def test_retry_after_is_read(call, serve):
    assert wait_after(error_of(call, serve(stubs.http(429, headers={"Retry-After": 9})))) == 9


@pytest.mark.parametrize(
    ("call", "header"),
    [(with_openai, "retry-after-ms"), (with_azure, "x-ms-retry-after-ms"), (with_botocore, "x-amz-retry-after")],
)
def test_a_wait_in_milliseconds_is_read(call, header, serve):
    assert wait_after(error_of(call, serve(stubs.http(503, headers={header: 2500})))) == 2.5


@pytest.mark.parametrize(
    ("call", "header"),
    [(with_openai, "x-should-retry"), (with_anthropic, "x-should-retry"), (with_stripe, "Stripe-Should-Retry")],
)
def test_a_conflict_is_an_outage_only_if_the_server_asks_for_a_retry(call, header, serve):
    assert kinds(error_of(call, serve(stubs.http(409, headers={header: "true"})))) == OUTAGE
    assert kinds(error_of(call, serve(stubs.http(409, headers={header: "false"})))) == BUG


@pytest.mark.parametrize(
    ("code", "expected"),
    [("ThrottlingException", OUTAGE), ("ProvisionedThroughputExceededException", OUTAGE), ("ValidationException", BUG)],
)
def test_aws_throttling_is_no_bad_request(code, expected, serve):
    error = error_of(with_botocore, serve(stubs.http(400, {"__type": code})))
    assert kinds(error) == expected
    assert has_status(error, 400) == (expected == BUG)


@pytest.mark.parametrize(("kind", "expected"), [("overloaded_error", OUTAGE), ("invalid_request_error", BUG)])
def test_an_error_in_an_anthropic_stream(kind, expected, serve):
    event = b'event: error\ndata: {"type": "error", "error": {"type": "%s"}}\n\n' % kind.encode()
    port = serve(stubs.http(200, event, {"Content-Type": "text/event-stream"}))
    assert kinds(error_of(with_anthropic, port, stream=True)) == expected


@pytest.mark.parametrize(("code", "expected"), [(202, OUTAGE), (252, OUTAGE), (159, TIMEOUT), (395, BUG)])
def test_clickhouse_codes_outrank_its_status_500(code, expected, serve):
    port = serve(stubs.http(500, b"no", {"X-ClickHouse-Exception-Code": code}))
    assert kinds(error_of(with_clickhouse, port)) == expected


@pytest.mark.parametrize(("statuses", "expected"), [((429, 503), OUTAGE), ((429, 400), BUG)])
def test_an_opensearch_bulk_request(statuses, expected, serve):
    port = serve(stubs.http(200, {"errors": True, "items": [{"index": {"status": code}} for code in statuses]}))
    assert kinds(error_of(opensearchpy.helpers.bulk, opensearch(port), [{"_index": "orders"}] * 2)) == expected


def test_google_giving_up_on_its_own_retries(serve):
    assert kinds(error_of(retry.Retry(timeout=0.001)(with_google), serve(stubs.http(503)))) == OUTAGE


def test_googles_retry_delay_over_http(serve):
    body = {"error": {"details": [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7s"}]}}
    assert wait_after(error_of(with_google, serve(stubs.http(429, body)))) == 7


@pytest.mark.parametrize(
    ("code", "expected"),
    [("INTERNAL", OUTAGE), ("RESOURCE_EXHAUSTED", OUTAGE), ("DEADLINE_EXCEEDED", TIMEOUT), ("NOT_FOUND", BUG)],
)
def test_google_over_grpc(code, expected):
    def refuse(request, context):
        detail = any_pb2.Any()
        detail.Pack(error_details_pb2.RetryInfo(retry_delay={"seconds": 7}))
        status = status_pb2.Status(code=grpc.StatusCode[code].value[0], details=[detail])
        context.abort_with_status(rpc_status.to_status(status))

    service = grpc.method_handlers_generic_handler("stub", {"Call": grpc.unary_unary_rpc_method_handler(refuse)})
    server = grpc.server(ThreadPoolExecutor(1), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            error = error_of(grpc_helpers.wrap_errors(channel.unary_unary("/stub/Call")), b"")
    finally:
        server.stop(None)
    assert (kinds(error), wait_after(error)) == (expected, 7)

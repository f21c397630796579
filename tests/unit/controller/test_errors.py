import pytest

from controller.kube.errors import ApiError, StatusDetails


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (b"", "502 Bad Gateway"),
        (b"<html>\n  no upstream\n</html>", "502 Bad Gateway: <html> no upstream </html>"),
        (b'{"error": "x"}', '502 Bad Gateway: {"error": "x"}'),
        (b'{"kind": "Status", "message": "m", "details": null}', "502 Bad Gateway: m"),
        (b"\xff" * 10_000, "502 Bad Gateway: " + "\ufffd" * 512),
    ],
    ids=["empty", "html", "other-json", "sparse-status", "binary"],
)
def test_any_body_gives_an_error_with_empty_details(body, text):
    error = ApiError.from_response(502, body)
    assert (str(error), error.reason, error.details) == (text, "", StatusDetails())


@pytest.mark.parametrize(("header", "pause"), [("7", 7), (None, 3), ("tomorrow", 3), ("-1", 3)])
def test_retry_after_comes_from_the_header_or_else_the_status(header, pause):
    body = b'{"kind": "Status", "details": {"retryAfterSeconds": 3}}'
    assert ApiError.from_response(429, body, header).retry_after == pause

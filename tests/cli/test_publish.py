import asyncio
import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from redrive import App, Message, PublishRefused, PublishTimedOut
from redrive.cli.commands.publish.jsonlines import LONGEST_LINE
from redrive.cli.commands.publish.receipts import Receipts


def stored():
    """Each message on the topic, as its key and body."""
    app, found = App("reader"), []

    @app.consumer("orders", order="partition")
    async def read(message: Message):
        found.append((message.key, message.body))

    async def drain():
        async with app.running() as runtime:
            await runtime.until_idle()

    asyncio.run(drain())
    return found


@pytest.fixture
def publish(call):
    def publish(content, *arguments):
        Path("in.jsonl").write_bytes(content)
        return call("publish", "orders", "in.jsonl", *arguments)

    return publish


def test_lines_keep_their_bytes_whatever_surrounds_them(publish):
    result = publish(b'\xef\xbb\xbf{"b": 1.50,"a":"\xc3\xa9"}\r\n\r\n  \n\xef\xbb\xbf [1e999] \n"x\xe2\x80\xa8y"')
    assert (result.returncode, result.stdout) == (0, "Published 3 messages to orders.\n")
    assert stored() == [(None, b'{"b": 1.50,"a":"\xc3\xa9"}'), (None, b" [1e999] "), (None, b'"x\xe2\x80\xa8y"')]


def test_keys_are_strings_or_numbers_at_a_dotted_path(publish):
    lines = [b'{"c": {"id": "\\u00e9"}}', b' {"c": {"id": 123456789012345678901234 }}', b'{"c.id": -1.50}']
    assert publish(b"\n".join(lines), "--key", "c.id").returncode == 0
    assert [key for key, _ in stored()] == ["é".encode(), b"123456789012345678901234", b"-1.50"]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (b'{"id": 2, secret}', "is not JSON"),
        (b'{"id": 2} {"id": 3}', "is not JSON"),
        (b'{"id": 2, "n": NaN}', "has no NaN"),
        (b"# orders", "has no comments"),
        (b'{"id": 2},', "Remove the comma"),
        (b'{"id": 2}\r{"id": 3}', "bare carriage return"),
        (b'{"id": 2, "n": "caf\xe9"}', "is not UTF-8, at byte 20"),
        (b'{"ID": 2}', "has no field 'id' for --key. It has 'ID'."),
        (b'"id"', "has no field 'id'"),
        (b'{"id": null}', "has null at 'id'"),
        (b'{"id": {"secret": 1}}', "has an object at 'id'"),
        (b'{"id": 2, "a": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_and_ends_the_run(publish, line, complaint):
    result = publish(b'{"id": 1}\n\n' + line + b'\n{"id": 4}\n', "--key", "id")
    first, *account = result.stderr.splitlines()
    assert result.returncode == 6
    assert first.startswith("Error: Line 3 ")
    assert complaint in first
    assert "secret" not in first
    assert account == [
        "Published: 1 message, from line 1.",
        "Not published: line 3 and all after it.",
        "To carry on, add --from-line 3.",
    ]


def test_a_from_line_past_the_end_is_not_a_success(publish):
    assert publish(b"1\n2\n", "--from-line", "3").returncode == 0
    result = publish(b"1\n2\n", "--from-line", "30")
    assert result.returncode == 2
    assert "--from-line 30 is past the end: the input has 2 lines" in result.stderr


def test_from_line_carries_on_with_nothing_lost_or_repeated(publish):
    assert publish(b"1\n2\noops\n4\n").returncode == 6
    assert publish(b"1\n2\n3\n4\n", "--from-line", "3").returncode == 0
    assert [body for _, body in stored()] == [b"1", b"2", b"3", b"4"]


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        *(('{"id": 1}\r\n'.encode(encoding), "is UTF-16") for encoding in ("utf-16", "utf-16-le", "utf-16-be")),
        (json.dumps([{"id": 1}], indent=2).encode(), "jq -c '.[]'"),
        (json.dumps({"id": 1}, indent=2).encode(), "jq -c ."),
    ],
)
def test_a_file_in_another_format_is_explained(publish, content, advice):
    result = publish(content)
    assert result.returncode == 6
    assert advice in result.stderr
    assert "Published: nothing." in result.stderr


def test_an_over_long_line_is_refused_before_it_ends(call):
    os.mkfifo("endless")
    written = []

    def write_for_ever():
        with open("endless", "wb", buffering=0) as pipe, pytest.raises(BrokenPipeError):
            while True:
                written.append(pipe.write(b"1" * 2**16))

    writer = threading.Thread(target=write_for_ever, daemon=True)
    writer.start()
    result = call("publish", "orders", "endless")
    writer.join(60)
    assert "Line 1 is longer than the limit of 16 MiB" in result.stderr
    assert sum(written) < 2 * LONGEST_LINE


def test_a_refusal_midway_is_accounted_for(publish):
    result = publish(b'1\n2\n"' + b"x" * 100 + b'"\n4\n', "--option", "max_message_bytes=50")
    assert result.returncode == 3
    assert "Line 3 was not confirmed" in result.stderr
    assert "Published: 2 messages, from lines 1-2.\nNot published: line 3 and all after it." in result.stderr
    assert [body for _, body in stored()] == [b"1", b"2"]


async def test_confirmations_that_differ_are_told_apart():
    receipts, loop = Receipts(), asyncio.get_running_loop()
    outcomes = [None, None, PublishTimedOut(), None, PublishRefused(), None, "never"]
    for line, outcome in enumerate(outcomes, 1):
        receipts.expect(line, 10, confirmation := loop.create_future())
        if outcome != "never":
            confirmation.set_exception(outcome) if outcome else confirmation.set_result(None)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(receipts.finish(), 0.01)
    assert receipts.account(8) == [
        "Published: 4 messages, from lines 1-2, line 4, line 6.",
        "Not confirmed, so possibly published: line 3, line 7.",
        "Not published: line 5, line 8 and all after it.",
    ]
    assert receipts.advice(8) == "To carry on, add --from-line 3. That would publish 2 later messages a second time."


async def test_only_so_much_is_in_flight():
    receipts, confirmation = Receipts(), asyncio.get_running_loop().create_future()
    for line in range(1, 10):
        receipts.expect(line, 2**20, confirmation)
    assert receipts.full
    confirmation.set_result(None)
    await receipts.make_room()
    assert (receipts.full, receipts.confirmed) == (False, 9)


def test_standard_input_streams_and_ctrl_c_says_what_went(shell):
    process = shell.start("publish", "orders", stdin=subprocess.PIPE)
    process.stdin.write(b'1\n2\n{"unfinished')
    process.stdin.flush()
    found = []
    shell.wait_for(lambda: found.extend(stored()) or len(found) == 2)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert "Published: 2 messages, from lines 1-2.\nNot published: line 3 and all after it." in shell.log()


def test_many_lines_arrive_in_order(publish):
    bodies = [b'{"n": %d}' % number for number in range(45_000)]
    assert publish(b"\n".join(bodies)).stdout == "Published 45,000 messages to orders.\n"
    assert [body for _, body in stored()] == bodies

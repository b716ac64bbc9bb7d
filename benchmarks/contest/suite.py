"""Each contender at its best concurrency and best safe settings: at least once, with the default policy's ladder.

In a name, `-diy` means that key order, retries and dead letters are code written for it here, and not the library's;
`-unordered`, that it keeps no key order, and its retries and dead letters are likewise ours; and `-x2`, that it runs as
two processes in one group, since a JVM uses both cores. parallel-consumer needs such code for dead letters,
and to pace its polling.
"""

from benchmarks.contest import on_kafka, on_rabbitmq
from benchmarks.harness import Suite

SUITE = Suite(
    [*on_kafka.ROWS, *on_rabbitmq.ROWS],
    packages=["aio-pika", "confluent-kafka", "faststream", "msgspec", "pika", "pyrallel-consumer", "repid"],
)

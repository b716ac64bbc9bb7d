"""What the harness's tests run in its child processes."""


def counting(job, meter):
    meter.note("mark", job["mark"])
    while not meter.over:
        meter.tick()


def failing(job, meter):
    raise RuntimeError("out of order")

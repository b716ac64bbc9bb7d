from tools import check


def test_a_failed_step_fails_the_run_but_does_not_stop_it(capfd):
    assert check.run({"first": ["false"], "second": ["echo", "still ran"]}) == 1
    assert capfd.readouterr().out.endswith("still ran\n== Failed: first\n")


def test_the_run_passes_when_every_step_does():
    assert check.run({"only": ["true"]}) == 0

import pytest

from redrive import Backoff, ConfigError, Retry
from redrive.guard import Breaker, Bulkhead, Guard, LiveSettings, Rate

TIMEOUT = "execution.isolation.thread.timeoutInMilliseconds"


@pytest.fixture
def load(tmp_path):
    def load(name, text, *guards, **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return LiveSettings(tmp_path / name, *guards, **options)

    return load


def of(guard):
    return guard.snapshot().settings


def hystrix(*lines):
    return "".join(f"hystrix.{line}\n" for line in lines)


def test_toml_sets_every_part(load):
    pool = Bulkhead(2, name="db")
    users, orders = Guard("User.get", timeout=9, concurrency=1), Guard("orders", timeout=9, concurrency=pool)
    text = """
        [guards."User.get"]
        timeout = 1.5
        concurrency = 4
        queue = 2
        rate = { calls = 100, per = 60 }
        retry = { n = 3, backoff = { initial = 0.1, max = 2 } }
        breaker = { last_calls = 100, trials = 10 }
        [guards.orders]
        timeout = false
        [bulkheads.db]
        limit = 7
    """
    load("guards.toml", text, users, orders)
    assert (of(users).timeout, of(users).concurrency, of(users).queue, of(users).rate) == (1.5, 4, 2, Rate(100, 60))
    assert (of(users).retry, of(users).breaker) == (Retry(3, Backoff(0.1, max=2)), Breaker(last_calls=100, trials=10))
    assert (of(orders).timeout, pool.limit) == (None, 7)


def test_the_code_beats_a_files_defaults_one_setting_at_a_time(load):
    guard = Guard("users", timeout=2, breaker=Breaker(minimum_calls=20), retry=Retry(1))
    load("g.toml", "[defaults]\ntimeout=7\nrate=5\nretry.n=9\nbreaker={minimum_calls=3, open_for=60}", guard)
    assert (of(guard).timeout, of(guard).rate, of(guard).retry) == (2, Rate(5), Retry(1))
    assert of(guard).breaker == Breaker(minimum_calls=20, open_for=60)


@pytest.mark.parametrize(
    ("named", "code", "default", "expected"),
    [(100, 0.2, 300, 0.1), (None, 0.2, 300, 0.2), (None, None, 300, 0.3), (None, None, None, 1)],
)
def test_hystrix_precedence(load, named, code, default, expected):
    guard = Guard("User.getById", **({"timeout": code} if code else {}))
    levels = {"User.getById": named, "default": default}
    load("c.properties", hystrix(*(f"command.{key}.{TIMEOUT}={ms}" for key, ms in levels.items() if ms)), guard)
    assert (of(guard).timeout, of(guard).breaker, of(guard).concurrency) == (expected, Breaker(), 10)


def test_hystrix_command_keys(load):
    guard, bare = Guard("a"), Guard("b")
    text = hystrix(
        "command.a.circuitBreaker.requestVolumeThreshold : 5",
        "command.a.circuitBreaker.errorThresholdPercentage 29",
        "command.a.circuitBreaker.sleepWindowInMilliseconds=250  ",
        "command.a.circuitBreaker.forceOpen=YES",
        "command.default.circuitBreaker.forceClosed=on",
        "command.a.metrics.rollingStats.timeInMilliseconds=\\\n  2000",
        "command.b.circuitBreaker.enabled=n",
        "command.b.execution.timeout.enabled=False",
        "command.b.fallback.enabled=off",
    )
    load("c.properties", text, guard, bare)
    assert of(guard).breaker == Breaker(
        minimum_calls=5, failure_rate=0.29, open_for=0.25, force_open=True, force_closed=True, window=2
    )
    assert (of(bare).breaker, of(bare).timeout, of(bare).fallback_enabled) == (None, None, False)


@pytest.mark.parametrize(
    ("lines", "size"),
    [
        ([], (10, 0)),
        (["default.coreSize=3", "User.maximumSize=30"], (3, 0)),
        (["User.coreSize=3", "User.maximumSize=30", "User.allowMaximumSizeToDivergeFromCoreSize=true"], (30, 0)),
        (["User.coreSize=12", "User.allowMaximumSizeToDivergeFromCoreSize=true"], (12, 0)),
        (["User.maxQueueSize=100"], (10, 5)),
        (["User.maxQueueSize=8", "default.queueSizeRejectionThreshold=50"], (10, 8)),
        (["User.maxQueueSize=-1", "User.queueSizeRejectionThreshold=50"], (10, 0)),
    ],
)
def test_hystrix_pool_sizes(load, lines, size):
    pool = Bulkhead(name="User")
    load("c.properties", hystrix(*(f"threadpool.{line}" for line in lines)), Guard("get", concurrency=pool))
    assert (pool.limit, pool.queue) == size


def test_a_pool_in_the_code_beats_the_default_but_not_its_own_key(load):
    kept, changed, own = Bulkhead(4, queue=20, name="kept"), Bulkhead(4, name="changed"), Guard("own", concurrency=4)
    text = hystrix("threadpool.default.coreSize=2", "threadpool.changed.coreSize=6", "threadpool.own.coreSize=7")
    load("c.properties", text, Guard("a", concurrency=kept), Guard("b", concurrency=changed), own)
    assert (kept.limit, kept.queue, changed.limit, of(own).concurrency) == (4, 20, 6, 7)


def test_a_command_can_move_to_another_pool_or_to_a_semaphore(load):
    pool = Bulkhead(name="User")
    a, b, c = (Guard(name, concurrency=pool) for name in "abc")
    text = hystrix(
        "command.a.threadPoolKeyOverride=Other",
        "threadpool.Other.coreSize=2",
        "command.b.execution.isolation.strategy=SEMAPHORE",
        "command.c.execution.isolation.strategy=semaphore",
        "command.default.execution.isolation.semaphore.maxConcurrentRequests=3",
    )
    load("c.properties", text, a, b, c)
    assert (of(a).concurrency.name, of(a).concurrency.limit, of(b).concurrency, of(c).concurrency) == (
        "Other",
        2,
        3,
        pool,
    )


def test_keys_with_no_effect_are_listed_once(load, tmp_path, caplog):
    text = hystrix("command.a.requestCache.enabled=false", f"command.typo.{TIMEOUT}=5") + "other.program=1\n"
    live = load("c.properties", text, Guard("a"))
    (tmp_path / "c.properties").write_text(text + hystrix(f"command.a.{TIMEOUT}=5"))
    live.reload()
    (line,) = caplog.messages
    assert line.endswith(f"no effect here: hystrix.command.a.requestCache.enabled, hystrix.command.typo.{TIMEOUT}")


def test_toml_keys_with_no_effect_are_listed(load, caplog):
    guards = Guard("a", concurrency=Bulkhead(2)), Guard("b", concurrency=2, retry=Retry(1))
    text = "".join(f"[guards.{name}]\nqueue = 5\nretry.backoff = 1\n" for name in "abc")
    load("g.toml", text + "[bulkheads.db]", *guards)
    (line,) = caplog.messages
    assert line.endswith("no effect here: bulkheads.db, guards.a.queue, guards.a.retry.backoff, guards.c")


def test_two_bulkheads_cannot_have_one_name(load):
    with pytest.raises(ConfigError, match="Two bulkheads are named 'db'"):
        load("g.toml", "bulkheads.db.limit = 2", *(Guard(name, concurrency=Bulkhead(name="db")) for name in "ab"))


def test_a_limit_may_be_any_size(load):
    load("g.toml", f"guards.users.concurrency = {10**20}", guard := Guard("users"))
    assert (guard(lambda: 7)(), of(guard).concurrency) == (7, 10**20)


@pytest.mark.parametrize("how", ["rewrite", "rename", "symlink swap"])
def test_a_watched_file_is_applied_however_it_is_replaced(tmp_path, eventually, how):
    guard, path = Guard("users", timeout=9), tmp_path / "guards.toml"
    for version, text in (("old", "guards.users.timeout = 1"), ("new", "guards.users.rate = 2")):
        (tmp_path / version).mkdir()
        (tmp_path / version / "guards.toml").write_text(text)
        (tmp_path / f"..{version}").symlink_to(version)
    path.symlink_to("..old/guards.toml")
    with LiveSettings(path, guard):
        assert of(guard).timeout == 1
        if how == "rewrite":
            path.write_text("guards.users.rate = 2")
        elif how == "rename":
            (tmp_path / "new/guards.toml").replace(path)
        else:
            (tmp_path / "..new").replace(tmp_path / "..old")
        eventually(lambda: of(guard).rate == Rate(2))
    assert of(guard).timeout == 9


GOOD = {"g.toml": "guards.users.timeout = 2", "c.properties": hystrix(f"command.users.{TIMEOUT}=2000")}


@pytest.mark.parametrize(
    ("name", "edit", "fault"),
    [
        ("g.toml", 'guards.users.timeout = "2s"', "guards.users.timeout: timeout must be a number of seconds"),
        ("g.toml", "[guards.users]\ntimeout = 5\nbreaker.failure_rate = 50", "guards.users.breaker.failure_rate: "),
        ("g.toml", "guards.users.timout = 5", "guards.users.timout: no such setting"),
        ("g.toml", "guards.users.rate = { call = 5 }", "guards.users.rate: expected"),
        ("g.toml", "guards.users.retry = 3", "write retry = { n = 3 }"),
        ("g.toml", "[guards.User.get]\ntimeout = 5", "Quote a name"),
        ("g.toml", "timeout = 5", "settings belong under"),
        ("g.toml", "guards = 5", "expected a table"),
        ("g.toml", "bulkheads.db.limit = 0", "bulkheads.db.limit: "),
        ("g.toml", "\n[guards.users", "it is not TOML"),
        pytest.param("g.toml", "a = " + "[" * 100_000, "it is not TOML", id="deep"),
        pytest.param("g.toml", "#" * 2_000_000, "over the limit", id="large"),
        ("g.toml", None, "no such file"),
        ("c.properties", hystrix(f"command.users.{TIMEOUT}=2s"), f"users.{TIMEOUT}: expected a whole number"),
        (
            "c.properties",
            hystrix(f"command.users.{TIMEOUT}=5", "command.default.fallback.enabled=nah"),
            "true or false",
        ),
        ("c.properties", hystrix("threadpool.users.coreSize=0"), "users.coreSize: "),
        ("c.properties", "a=\\u12", "not a Java properties file"),
        ("c.properties", "a\0=\0", "Save it as UTF-8"),
    ],
)
def test_a_bad_edit_keeps_the_last_good_values_and_is_named_once(load, tmp_path, caplog, name, edit, fault):
    guard, path = Guard("users"), tmp_path / name
    live = load(name, GOOD[name], guard)
    path.unlink() if edit is None else path.write_text(edit)
    live.reload()
    live.reload()
    (line,) = caplog.messages
    assert fault in line
    assert of(guard).timeout == 2
    with pytest.raises(ConfigError, match=name):
        LiveSettings(path, guard)
    path.write_text(GOOD[name].replace("2", "3"))
    live.reload()
    assert of(guard).timeout == 3


@pytest.mark.parametrize("name", GOOD)
@pytest.mark.parametrize("form", [b"\xef\xbb\xbf%s", b"\r\n%s\r\n\r\n", b"# caf\xe9\n%s"])
def test_a_file_reads_the_same_as_people_save_it(load, name, form):
    load(name, form % GOOD[name].strip().encode(), guard := Guard("users"))
    assert of(guard).timeout == 2


def test_later_files_and_overrides_win_and_a_missing_file_may_come_later(tmp_path):
    guard, first, second = Guard("a"), tmp_path / "1.properties", tmp_path / "2.properties"
    overrides, shipped = {"hystrix.threadpool.a.coreSize": "3"}, {f"hystrix.command.a.{TIMEOUT}": "6000"}
    live = LiveSettings([first, second], guard, overrides=overrides, if_missing=shipped)
    assert of(guard).timeout == 6
    first.write_text(hystrix(f"command.a.{TIMEOUT}=100", "threadpool.a.coreSize=8"))
    second.write_text(hystrix(f"command.a.{TIMEOUT}=200"))
    live.reload()
    assert (of(guard).timeout, of(guard).concurrency) == (0.2, 3)

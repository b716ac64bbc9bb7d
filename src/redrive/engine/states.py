"""The states of a fetched message, and the events that move it from one to the next.

Every change of state goes through this table, as in `delivery.state = delivery.state.start`. An event that a state
does not list raises `AttributeError`, which stops the app as the bug that it is.
"""


class State:
    """One state. Each of its events is an attribute that holds the next state, so a transition costs one look-up."""

    defer: "State"
    hold_unsorted: "State"
    queue: "State"
    make_ready: "State"
    isolate: "State"
    start: "State"
    back_off: "State"
    forward: "State"
    park: "State"
    stop: "State"
    settle: "State"
    give_back: "State"

    def __init__(self, name: str, meaning: str) -> None:
        self.name = name
        self.meaning = meaning

    def __repr__(self) -> str:
        return self.name


FETCHED = State("fetched", "The feed has just returned it, or it has come back from parking.")
NOT_DUE = State("not due", "It came from a retry destination before its time.")
UNSORTED = State("unsorted", "Its lane is unknown, because it or an earlier message cannot be decoded yet.")
QUEUED = State("queued", "It waits behind an earlier message of its lane.")
READY = State("ready", "It is first in its lane, and waits for a worker.")
ISOLATED = State("isolated", "It may be killing the process, so it waits for its mark to be stored, or to run alone.")
RUNNING = State("running", "Its handler is running, or what the handler published is not yet confirmed.")
BACKING_OFF = State("backing off", "It failed, and waits for its next try. Its lane stays blocked.")
FORWARDING = State("forwarding", "Its copy is on the way to a failure destination. Its lane stays blocked.")
PARKING = State("parking", "Its key is parked, and it waits for its own copy there to be confirmed.")
STOPPED = State("stopped", "It stopped the app, and stays unsettled on the broker.")
SETTLED = State("settled", "It is finished, and the broker need never deliver it again.")
GIVEN_BACK = State("given back", "It has left memory unfinished, and will be delivered again with no try spent.")

_INTO_A_LANE = {"hold_unsorted": UNSORTED, "queue": QUEUED, "make_ready": READY, "park": PARKING}

TRANSITIONS: dict[State, dict[str, State]] = {
    FETCHED: {"defer": NOT_DUE, **_INTO_A_LANE},
    NOT_DUE: {**_INTO_A_LANE, "give_back": GIVEN_BACK},
    UNSORTED: {**_INTO_A_LANE, "give_back": GIVEN_BACK},
    # A batch may start a message together with the earlier ones of its lane.
    QUEUED: {"make_ready": READY, "start": RUNNING, "queue": QUEUED, "park": PARKING, "give_back": GIVEN_BACK},
    # An operator may bring a held message's next try forward, or dead-letter it, while it waits.
    READY: {"start": RUNNING, "isolate": ISOLATED, "make_ready": READY, "forward": FORWARDING, "give_back": GIVEN_BACK},
    # Decoding may be what kills, so a suspect whose lane depends on its body is first decoded alone.
    ISOLATED: {
        "start": RUNNING,
        "back_off": BACKING_OFF,
        **_INTO_A_LANE,
        "forward": FORWARDING,
        "give_back": GIVEN_BACK,
    },
    RUNNING: {
        "settle": SETTLED,
        "back_off": BACKING_OFF,
        "forward": FORWARDING,
        "stop": STOPPED,
        # Another message of its batch failed.
        "make_ready": READY,
        "queue": QUEUED,
        "give_back": GIVEN_BACK,
    },
    BACKING_OFF: {"make_ready": READY, "forward": FORWARDING, "park": PARKING, "give_back": GIVEN_BACK},
    FORWARDING: {"settle": SETTLED, "give_back": GIVEN_BACK},
    # If the key is freed before the copy is sent, the message goes on as if it had just been fetched.
    PARKING: {"settle": SETTLED, **_INTO_A_LANE, "give_back": GIVEN_BACK},
    STOPPED: {},
    SETTLED: {},
    GIVEN_BACK: {},
}

for _state, _events in TRANSITIONS.items():
    for _event, _next_state in _events.items():
        setattr(_state, _event, _next_state)

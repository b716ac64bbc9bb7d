"""Which consumers are paused, according to the orders in an app's control log."""

from redrive.control.logs import Order


class Pauses:
    """The pauses that are in force. A pause of the whole app also holds a consumer that a later release adds."""

    def __init__(self) -> None:
        # Who gave the latest order to resume.
        self.resumed_by = ""
        self._of_app: Order | None = None
        # `None` is a consumer that was resumed by name.
        self._of_consumer: dict[str, Order | None] = {}

    def of(self, consumer: str) -> Order | None:
        """Returns the order that paused the consumer, if it is paused."""
        return self._of_consumer.get(consumer, self._of_app)

    def apply(self, order: Order) -> None:
        """Takes in the next order. A consumer that is paused already keeps its first reason."""
        request = order.request
        if request.action == "resume":
            self.resumed_by = request.by
        match request.action, request.name:
            case "pause", None:
                self._of_app = self._of_app or order
                self._of_consumer = {name: pause or order for name, pause in self._of_consumer.items()}
            case "pause", str(name):
                self._of_consumer[name] = self.of(name) or order
            case "resume", None:
                self._of_app, self._of_consumer = None, {}
            case "resume", str(name):
                self._of_consumer[name] = None

from redrive.brokers.port import Capabilities
from redrive.testing import conformance


class Harness(conformance.Harness):
    """For the adapters that are not yet transports, whose harnesses say what they can do."""

    shares_keys = keeps_tries = True

    @property
    def capabilities(self):
        if hasattr(self.client, "transport"):
            return super().capabilities
        return Capabilities(shares_keys=self.shares_keys, keeps_tries=self.keeps_tries)

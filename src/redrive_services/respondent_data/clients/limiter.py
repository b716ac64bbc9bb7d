"""Asks an Envoy-style rate limiter. Only its 429 refuses a request: if it is down or slow, requests go through."""

import base64
from ipaddress import IPv4Address

import aiohttp

from redrive import Guard
from redrive_services.respondent_data.domain.model import NO_UPRN, Case
from redrive_services.respondent_data.domain.products import Product
from redrive_services.respondent_data.domain.refusals import TooMany
from redrive_services.respondent_data.settings import LimiterSettings

_Descriptor = dict[str, str | None]


class Limiter:
    """The client of the rate limiter. Each check raises `TooMany` if the request is over a limit."""

    def __init__(self, settings: LimiterSettings, guard: Guard, session: aiohttp.ClientSession) -> None:
        self._url, self._modulus, self._session = settings.url, settings.modulus, session
        token = settings.credentials and base64.b64encode(":".join(settings.credentials).encode()).decode()
        self._headers = {"Authorization": f"Basic {token}"} if token else {}
        self._allows = guard.with_fallback(lambda _: True)(self._ask)

    async def fulfilment(self, product: Product, case: Case, tel_no: str | None, client_ip: str | None) -> None:
        """Checks an order against the limits for its address, phone number and IP address."""
        channel: _Descriptor = {"deliveryChannel": product.delivery_channel}
        individual = str(bool(product.individual)).lower()
        kind = channel | {"productGroup": product.product_group, "individual": individual, "caseType": case.case_type}
        # Addresses that have no UPRN must not use up each other's orders.
        uprn, phone = {"uprn": case.id if case.address.uprn == NO_UPRN else case.address.uprn}, {"telNo": tel_no}
        await self._check(
            kind | uprn, kind | phone, channel | uprn, channel | phone, channel | {"ipAddress": _ipv4(client_ip)}
        )

    async def survey_launch(self, client_ip: str | None) -> None:
        """Checks a survey's launch against the load-shedding limit."""
        if address := _ipv4(client_ip):
            await self._check({"request": "EQLAUNCH", "modulo": str(int(address.rpartition(".")[2]) % self._modulus)})

    async def webform(self, client_ip: str | None) -> None:
        """Checks a web form against the limit for its IP address."""
        await self._check({"request": "WEBFORM", "ipAddress": _ipv4(client_ip)})

    async def _check(self, *descriptors: _Descriptor) -> None:
        """Asks the limiter about the descriptors, leaving out any that lacks a value."""
        complete = [
            {"entries": [{"key": key, "value": value} for key, value in descriptor.items()]}
            for descriptor in descriptors
            if all(descriptor.values())
        ]
        if self._url and complete and not await self._allows(self._url, complete):
            raise TooMany("Too many requests. Try again later.")

    async def _ask(self, url: str, descriptors: object) -> bool:
        body = {"domain": "respondenthome", "descriptors": descriptors}
        async with self._session.post(url, json=body, headers=self._headers, allow_redirects=False) as reply:
            if reply.status != 429:
                reply.raise_for_status()
                await reply.read()  # An unread body would keep the connection from being used again.
            return reply.status != 429


def _ipv4(text: str | None) -> str | None:
    try:
        return str(IPv4Address(text or ""))
    except ValueError:
        return None

"""Sends a web form by e-mail, through GOV.UK Notify."""

import time
import uuid

import aiohttp
import jwt

from redrive import Guard, Unavailable
from redrive_services.respondent_data.domain.forms import Webform
from redrive_services.respondent_data.settings import NOTIFY_API, NotifySettings


class Notify:
    """The client of GOV.UK Notify. Its `send` e-mails one web form, through the guard."""

    def __init__(self, settings: NotifySettings, guard: Guard, session: aiohttp.ClientSession) -> None:
        self._settings, self._session = settings, session
        self.send = guard(self._send)

    async def _send(self, form: Webform) -> None:
        settings = self._settings
        if settings.url == NOTIFY_API and settings.api_key == "dummy-key":
            raise Unavailable("The form was not sent to Notify, which would refuse it. Set NOTIFY_APIKEY.")
        email = {
            "template_id": settings.template_id,
            "email_address": settings.addresses[form.language],
            "reference": str(uuid.uuid4()),
            "personalisation": {
                "respondent_full_name": form.name,
                "respondent_email": form.email,
                "respondent_region": form.region,
                "respondent_category": form.category,
                "respondent_description": form.description,
            },
        }
        url, headers = f"{settings.url}/v2/notifications/email", {"Authorization": f"Bearer {_token(settings.api_key)}"}
        async with self._session.post(url, json=email, headers=headers, allow_redirects=False) as reply:
            if reply.status != 201:
                raise Unavailable(f"Notify answered with HTTP {reply.status}.")


def _token(api_key: str) -> str:
    """A JSON Web Token. The key ends with the service's id and the secret, each a UUID."""
    return jwt.encode({"iss": api_key[-73:-37], "iat": int(time.time())}, api_key[-36:], algorithm="HS256")

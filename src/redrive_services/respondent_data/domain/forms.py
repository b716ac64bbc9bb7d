"""The bodies of requests."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, field

from redrive_services.respondent_data.domain.model import Shape
from redrive_services.respondent_data.domain.reading import as_uprn, as_uuid

_MOST_CODES = 100

Region = Literal["E", "W", "N"]
CaseType = Literal["HH", "CE", "SPG"]
Uprn = Annotated[str, as_uprn]
Uuid = Annotated[str, as_uuid]


class AddressForm(Shape):
    """A request to create a case at an address, or to link a UAC to one."""

    address_line1: str
    town_name: str
    region: Region
    postcode: str
    uprn: Uprn
    estab_type: str
    address_type: CaseType
    address_line2: str | None = None
    address_line3: str | None = None


class AddressChange(Shape):
    """A request to correct a case's address."""

    case_id: Uuid
    uprn: Uprn
    address_line1: str
    postcode: str
    address_line2: str | None = None
    address_line3: str | None = None
    town_name: str | None = None


class _FromClient(Shape, kw_only=True):
    client_ip: str | None = field(default=None, name="clientIP")


class Fulfilment(_FromClient):
    """What every order for products holds."""

    case_id: Uuid
    fulfilment_codes: Annotated[list[Annotated[str, Meta(min_length=1)]], Meta(min_length=1, max_length=_MOST_CODES)]
    date_time: datetime


class SmsFulfilment(Fulfilment):
    """An order for products by text message."""

    tel_no: Annotated[str, Meta(pattern="^447[0-9]{9}$", max_length=12)]


class PostFulfilment(Fulfilment):
    """An order for products by post."""

    title: Annotated[str, Meta(max_length=12)] | None = None
    forename: Annotated[str, Meta(max_length=60)] | None = None
    surname: Annotated[str, Meta(max_length=60)] | None = None


class SurveyLaunch(_FromClient):
    """A report that a questionnaire has been opened."""

    questionnaire_id: str
    case_id: Uuid
    agent_id: str


class Webform(_FromClient):
    """A respondent's message, to be sent on by e-mail."""

    category: Literal["MISSING_INFORMATION", "TECHNICAL", "FORM", "COMPLAINT", "ADDRESS", "OTHER"]
    region: Region
    language: Literal["EN", "CY"]
    name: str
    description: str
    email: str

"""What comes in: an Avro envelope around JSON. Unknown keys are ignored, and a null is an absent key."""

from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from redrive import BadMessage
from redrive.codecs import Avro

CODEC = Avro(
    {
        "type": "record",
        "name": "ChsDelta",
        "fields": [
            {"name": "data", "type": "string"},
            {"name": "attempt", "type": "int"},
            {"name": "context_id", "type": "string"},
            {"name": "is_delete", "type": "boolean", "default": False},
        ],
    }
)

if TYPE_CHECKING:
    Text = str
else:

    class _AnyStr(type):
        __instancecheck__ = str.__instancecheck__

    class Text(metaclass=_AnyStr):
        """A `str` to which msgspec leaves the decoding, so that a number or boolean can stand in its place."""


class Envelope(Struct, kw_only=True):
    """The Avro record around a delta, whose JSON is in `data`."""

    data: str
    attempt: int = 0
    context_id: str
    is_delete: bool = False


class Address(Struct):
    """A postal address in a delta."""

    premise: Text | None = None
    care_of_name: Text | None = None
    address_line_1: Text | None = None
    address_line_2: Text | None = None
    locality: Text | None = None
    region: Text | None = None
    postal_code: Text | None = None
    po_box: Text | None = None
    country: Text | None = None
    usual_country_of_residence: Text | None = None
    supplied_company_name: Text | None = None


class PreviousName(Struct):
    """A name that an officer used to have."""

    previous_forename: Text | None = None
    previous_surname: Text | None = None
    previous_timestamp: Text | None = None


class Registration(Struct):
    """Where and how a corporate officer is registered."""

    legal_authority: Text | None = None
    legal_form: Text | None = None
    place_registered: Text | None = None
    registration_number: Text | None = None
    register_location: Text | None = None


class Identification(Struct):
    """A corporate officer's registration, under the key for its type."""

    EEA: Registration | None = None
    other_corporate_body_or_firm: Registration | None = None
    non_EEA: Registration | None = None
    UK_limited_company: Registration | None = None
    registered_overseas_entity_corporate_managing_officer: Registration | None = None
    limited_partnership_corporate_partner: Registration | None = None


class Verification(Struct):
    """The details of the check of an officer's identity."""

    appointment_verification_start_on: Text | None = None
    appointment_verification_end_on: Text | None = None
    appointment_verification_statement_due_on: Text | None = None
    appointment_verification_statement_date: Text | None = None
    identity_verified_on: Text | None = None
    preferred_name: Text | None = None
    authorised_corporate_service_provider_name: Text | None = None
    anti_money_laundering_supervisory_bodies: list[Text | None] | None = None


class Contact(Struct):
    """Whom to contact at a corporate officer."""

    contact_name: Text | None = None


class Contribution(Struct):
    """One kind of thing that a partner has contributed."""

    sub_type: Text | None = None


class Officer(Struct):
    """One appointment of an officer, as the register sends it."""

    internal_id: Text | None = None
    officer_id: Text | None = None
    previous_officer_id: Text | None = None
    external_number: Text | None = None
    company_number: Text | None = None
    company_name: Text | None = None
    status: Text | None = None
    changed_at: Text | None = None
    kind: Text | None = None
    corporate_ind: Text | None = None
    appointment_date: Text | None = None
    appt_date_prefix: Text | None = None
    resignation_date: Text | None = None
    title: Text | None = None
    forename: Text | None = None
    middle_name: Text | None = None
    surname: Text | None = None
    honours: Text | None = None
    previous_name_array: list[PreviousName | None] | None = None
    date_of_birth: Text | None = None
    nationality: Text | None = None
    occupation: Text | None = None
    responsibilities: Text | None = None
    secure_director: Text | None = None
    service_address: Address | None = None
    service_address_same_as_registered_address: Text | None = None
    usual_residential_address: Address | None = None
    residential_address_same_as_service_address: Text | None = None
    principal_office_address: Address | None = None
    contact_details: Contact | None = None
    identification: Identification | None = None
    identity_verification_details: Verification | None = None
    contribution_currency_type: Text | None = None
    contribution_currency_value: Text | None = None
    contribution_sub_types: list[Contribution | None] | None = None
    officer_role: Text | None = None
    officer_detail_id: Text | None = None
    usual_residential_country: Text | None = None


class Upsert(Struct):
    """A delta that adds or changes appointments."""

    officers: list[Officer | None]
    delta_at: Text | None = None
    CreatedTime: Text | None = None


class Deletion(Struct):
    """A delta that deletes one appointment."""

    internal_id: Text | None = None
    company_number: Text | None = None
    officer_id: Text | None = None
    delta_at: Text | None = None
    action: Text | None = None


def _as_text(_: type, value: Any) -> str:
    if type(value) is str:
        return value
    if isinstance(value, int):
        return str(value).lower()
    raise TypeError(f"Expected `str`, got `{'array' if isinstance(value, list) else 'object'}`")


_UPSERT = msgspec.json.Decoder(Upsert, dec_hook=_as_text, float_hook=str)
_DELETION = msgspec.json.Decoder(Deletion, dec_hook=_as_text, float_hook=str)


def read_delta(envelope: Envelope) -> Upsert | Deletion:
    """Decodes the JSON in an envelope, or raises `BadMessage`."""
    try:
        return _DELETION.decode(envelope.data) if envelope.is_delete else _UPSERT.decode(envelope.data)
    except msgspec.DecodeError as error:
        # With no enums, constraints or free keys in these types, its text holds only type names and a path.
        raise BadMessage(f"data is unreadable: {error}") from None
    except RecursionError:
        raise BadMessage("data is unreadable: it is nested too deeply") from None

"""Decides what creating a case or linking a UAC changes. No I/O: a store may ask again after contention."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from redrive.outbox import Outgoing
from redrive_services.respondent_data.domain import establishments, events
from redrive_services.respondent_data.domain.forms import AddressForm
from redrive_services.respondent_data.domain.model import NO_UPRN, Address, Case, Uac, latest, now
from redrive_services.respondent_data.domain.refusals import BadRequest, NotFound

NO_UAC = "Failed to retrieve UAC"
_CASE_TYPES_OF_FORM = {"H": ("HH", "SPG"), "I": ("HH", "SPG", "CE"), "C": ("CE",)}


@dataclass(frozen=True, slots=True)
class Found:
    """What a store read, and holds unchanged until the change is written."""

    cases_with_uprn: Sequence[Case]
    uac: Uac | None = None
    case_of_uac: Case | None = None


@dataclass(frozen=True, slots=True)
class Change:
    """What a store is to write, and the case to answer with. With `relink`, the UAC is to point at that case."""

    case: Case
    uac: Uac | None = None
    relink: bool = False
    new_cases: Sequence[Case] = ()
    events: Sequence[Outgoing] = ()


def create(form: AddressForm, exercise: str, found: Found) -> Change:
    """Returns the address's latest case, or the change that creates one."""
    if case := _latest_at(form, found, valid_only=False):
        return Change(case)
    case_type = _case_type(form)
    case = _new_case(form, exercise, case_type, "E" if case_type == "CE" else "U")
    return Change(case, new_cases=[case], events=[events.new_address_reported(case, case.ce_expected_capacity)])


def link(form: AddressForm, exercise: str, found: Found) -> Change:
    """Returns the change that links a UAC to a case at the address, creating cases where needed."""
    uac, current = found.uac, found.case_of_uac
    if uac is None:
        raise NotFound(NO_UAC)
    existing = _latest_at(form, found, valid_only=True)
    primary = existing or _new_case(form, exercise, _case_type(form), "E" if uac.form_type == "C" else "U")
    if primary.case_type not in _CASE_TYPES_OF_FORM.get(uac.form_type or "", ()):
        raise BadRequest(f"Case and UAC incompatible: {uac.form_type or 'null'}, {primary.case_type or 'null'}")
    if uac.case_id == primary.id:
        return Change(primary, uac)
    needs_individual = uac.form_type == "I" and primary.case_type == "HH"
    if needs_individual and existing and current and current.case_type == "HI" and _is_at(current, form):
        return Change(current, uac)

    individual = _new_case(form, exercise, "HI", "U") if needs_individual else None
    target = individual or primary
    return Change(
        target,
        replace(uac, case_id=target.id),
        relink=True,
        new_cases=[case for case in (primary, individual) if case and case is not existing],
        events=[
            *([] if existing else [events.new_address_reported(primary, None)]),
            events.questionnaire_linked(uac, primary, individual),
            events.respondent_authenticated(uac, target, after=primary),
        ],
    )


def _latest_at(form: AddressForm, found: Found, *, valid_only: bool) -> Case | None:
    return latest((case for case in found.cases_with_uprn if _is_at(case, form)), valid_only=valid_only)


def _is_at(case: Case, form: AddressForm) -> bool:
    """Whether the case is at the form's address. Addresses that have no UPRN are compared by their text."""
    return case.address.uprn == form.uprn and (form.uprn != NO_UPRN or _text_of(case.address) == _text_of(form))


def _text_of(address: Address | AddressForm) -> list[list[str]]:
    lines = address.address_line1, address.address_line2, address.address_line3, address.town_name, address.postcode
    return [(line or "").upper().split() for line in (*lines, address.region)]


def _case_type(form: AddressForm) -> str:
    return establishments.CASE_TYPES.get(establishments.code_of(form.estab_type), form.address_type)


def _new_case(form: AddressForm, exercise: str, case_type: str, level: str) -> Case:
    return Case(
        id=str(uuid.uuid4()),
        case_type=case_type,
        survey="CENSUS",
        collection_exercise_id=exercise,
        ce_expected_capacity=int(case_type == "CE"),
        created_date_time=now(),
        address=Address(
            address_line1=form.address_line1,
            address_line2=form.address_line2,
            address_line3=form.address_line3,
            town_name=form.town_name,
            postcode=form.postcode,
            region=form.region,
            uprn=form.uprn,
            estab_type=establishments.code_of(form.estab_type),
            address_type=case_type,
            address_level=level,
        ),
    )

"""Builds the body of the PUT for one officer."""

from typing import Any

from redrive import BadMessage
from redrive_services.officer_delta.delta import Address, Contribution, Identification, Officer, Verification
from redrive_services.officer_delta.mapping import tables
from redrive_services.officer_delta.mapping.values import date, day, hashed, instant, is_yes, required, truth

Json = dict[str, Any]

_VERIFICATION_DATES = (
    "appointment_verification_start_on",
    "appointment_verification_end_on",
    "appointment_verification_statement_due_on",
    "identity_verified_on",
)


def full_record(officer: Officer, delta_at: str | None) -> Json:
    """Returns the body of the PUT for one officer, or raises `BadMessage`."""
    role = _role(officer)
    status = tables.COMPANY_STATUSES.get(required(officer.status, "status"))
    if status is None:
        raise BadMessage("status is not a known company status")
    appointment_id = hashed(required(officer.internal_id, "internal_id"))
    officer_id = hashed(required(officer.officer_id, "officer_id"))
    link = {
        "self": f"/company/{officer.company_number}/appointments/{appointment_id}",
        "officer": {"self": f"/officers/{officer_id}", "appointments": f"/officers/{officer_id}/appointments"},
    }
    return {
        "external_data": {
            "internal_id": officer.internal_id,
            "appointment_id": appointment_id,
            "officer_id": officer_id,
            "previous_officer_id": hashed(officer.previous_officer_id),
            "company_number": officer.company_number,
            "company_name": officer.company_name,
            "company_status": status,
            "data": {**_name(officer), **_term(officer, role.flags), **_details(officer, role), "links": [link]},
            "sensitive_data": _sensitive(officer, role.flags),
        },
        "internal_data": {
            "delta_at": instant(delta_at, "delta_at"),
            "updated_at": day(officer.changed_at, "changed_at"),
            "updated_by": None,
            "officer_role_sort_order": role.active_order if officer.resignation_date is None else role.resigned_order,
        },
    }


def _role(officer: Officer) -> tables.Role:
    kind = required(officer.kind, "kind").replace(" ", "")
    if is_yes(required(officer.corporate_ind, "corporate_ind")) and "CORP" not in kind.upper():
        kind += "CORP"
    if kind not in tables.ROLES:
        raise BadMessage("kind, with this corporate_ind, is not a known role")
    return tables.ROLES[kind]


def _name(officer: Officer) -> Json:
    personal = {
        "title": officer.title,
        "forename": officer.forename,
        "other_forenames": officer.middle_name,
        "surname": officer.surname,
        "honours": officer.honours,
    }
    if is_yes(officer.corporate_ind):
        return {"company_name": officer.surname, **dict.fromkeys(personal)}
    return {"company_name": None, **personal}


def _term(officer: Officer, flags: str) -> Json:
    appointed = date(required(officer.appointment_date, "appointment_date"), "appointment_date")
    pre_1992 = tables.PRE_1992 in flags and is_yes(officer.appt_date_prefix)
    return {
        "is_pre_1992_appointment": pre_1992,
        "appointed_on": None if pre_1992 else appointed,
        "appointed_before": appointed if pre_1992 else None,
        "resigned_on": date(officer.resignation_date, "resignation_date"),
    }


def _details(officer: Officer, role: tables.Role) -> Json:
    def given(flag: str, value: object) -> object:
        return value if flag in role.flags else None

    address, contact, contributions = officer.service_address, officer.contact_details, officer.contribution_sub_types
    same_address = is_yes(officer.service_address_same_as_registered_address)
    return {
        "officer_role": role.name,
        "person_number": officer.external_number,
        "company_number": officer.company_number,
        "nationality": given(tables.OCCUPATION, officer.nationality),
        "occupation": given(tables.OCCUPATION, officer.occupation),
        "former_names": given(tables.FORMER_NAMES, _former_names(officer)),
        "service_address": _address(address),
        "service_address_is_same_as_registered_office_address": same_address,
        "country_of_residence": given(tables.COUNTRY_OF_RESIDENCE, address and address.usual_country_of_residence),
        "is_secure_officer": given(tables.RESIDENTIAL_ADDRESS, truth(officer.secure_director)),
        "principal_office_address": given(tables.PRINCIPAL_OFFICE, _address(officer.principal_office_address)),
        "responsibilities": given(tables.RESPONSIBILITIES, officer.responsibilities),
        "contact_details": given(tables.CONTACT_DETAILS, contact and {"contact_name": contact.contact_name}),
        "identification": _identification(officer.identification),
        "identity_verification_details": _verification(officer.identity_verification_details),
        "contribution_currency_type": officer.contribution_currency_type,
        "contribution_currency_value": officer.contribution_currency_value,
        "contribution_sub_types": contributions and [_contribution(each) for each in contributions],
    }


def _sensitive(officer: Officer, flags: str) -> Json | None:
    resides = tables.RESIDENTIAL_ADDRESS in flags
    same_address = truth(officer.residential_address_same_as_service_address)
    born = date(officer.date_of_birth or None, "date_of_birth") if tables.DATE_OF_BIRTH in flags else None
    return _unless_empty(
        usual_residential_address=_address(officer.usual_residential_address) if resides else None,
        residential_address_is_same_as_service_address=same_address if resides else None,
        date_of_birth=born and {"day": born[2], "month": born[1], "year": born[0]},
    )


def _address(address: Address | None) -> Json | None:
    if address is None:
        return None
    return _unless_empty(
        premises=address.premise,
        care_of=address.care_of_name,
        address_line_1=address.address_line_1,
        address_line_2=address.address_line_2,
        locality=address.locality,
        region=address.region,
        postal_code=address.postal_code,
        po_box=address.po_box,
        country=address.country,
    )


def _former_names(officer: Officer) -> list[Json] | None:
    if officer.previous_name_array is None:
        return None
    names = filter(None, officer.previous_name_array)
    # The API fails on a null element, so a name with neither part is left out.
    found = (_unless_empty(forenames=name.previous_forename, surname=name.previous_surname) for name in names)
    return list(filter(None, found))


def _identification(identification: Identification | None) -> Json | None:
    for key, name in tables.IDENTIFICATION_TYPES.items():
        if (found := getattr(identification, key, None)) is not None:
            return {
                "identification_type": name,
                "legal_authority": found.legal_authority,
                "legal_form": found.legal_form,
                "place_registered": found.place_registered,
                "registration_number": found.registration_number,
                "register_location": found.register_location if key == tables.HAS_REGISTER_LOCATION else None,
            }
    return None


def _verification(details: Verification | None) -> Json | None:
    if details is None:
        return None
    return _unless_empty(
        **{key: date(getattr(details, key), key) for key in _VERIFICATION_DATES},
        preferred_name=details.preferred_name,
        authorised_corporate_service_provider_name=details.authorised_corporate_service_provider_name,
        anti_money_laundering_supervisory_bodies=details.anti_money_laundering_supervisory_bodies,
    )


def _contribution(contribution: Contribution | None) -> Json | None:
    code = contribution.sub_type if contribution else None
    return _unless_empty(sub_type=tables.CONTRIBUTION_SUB_TYPES.get(code or ""))


def _unless_empty(**members: object) -> Json | None:
    return members if any(value is not None for value in members.values()) else None

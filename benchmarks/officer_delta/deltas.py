"""Deltas of about the usual size, for many companies."""

import msgspec

from redrive_services.officer_delta.delta import Envelope

_COMPANIES = 10_000
_ADDRESS = {
    "premise": "12",
    "address_line_1": "Harbour Street",
    "address_line_2": "Old Town",
    "locality": "Whitby",
    "region": "North Yorkshire",
    "postal_code": "YO21 1AA",
    "country": "England",
    "usual_country_of_residence": "England",
}


def delta(number: int) -> Envelope:
    officer = {
        "company_number": f"{number % _COMPANIES:08}",
        "company_name": "EXAMPLE TRADING LIMITED",
        "status": "0",
        "internal_id": f"{number:010}",
        "officer_id": f"3{number:09}",
        "officer_detail_id": f"4{number:09}",
        "external_number": f"5{number:011}",
        "changed_at": "20240228101112",
        "kind": "DIR",
        "corporate_ind": "N",
        "appointment_date": "20200102",
        "title": "Dr",
        "forename": "Forename",
        "middle_name": "Middle",
        "surname": "SURNAME",
        "date_of_birth": "19700315",
        "nationality": "British",
        "occupation": "Director",
        "secure_director": "N",
        "service_address_same_as_registered_address": "Y",
        "service_address": _ADDRESS,
        "usual_residential_address": _ADDRESS,
    }
    data = msgspec.json.encode({"officers": [officer], "delta_at": "20240229235958123987"})
    return Envelope(data=data.decode(), context_id=f"request-{number}")

"""The mapping from a delta to its calls, against expectations that are written apart from the service's tables."""

import json

import pytest

from redrive import BadMessage
from redrive_services.officer_delta.calls import calls_for
from redrive_services.officer_delta.mapping import tables
from tests.services.officer_delta.rig import DELETION, DELTA_AT, OFFICER, calls, data, envelope, put, upsert

HASHED = "r4Aq2-D3appznoESN24MtsLovfo"
HASHED_ABSENCE = "vuIAhYYbRDhqzx9b3e_jd6Uhres"
ROLES = """
DIR director OFCDRP 20 200
DIRCORP corporate-director P 20 200
NOMDIR nominee-director OFCDRP 20 200
NOMDIRCORP corporate-nominee-director P 20 200
SEC secretary OFP 10 100
SECCORP corporate-secretary P 10 100
NOMSEC nominee-secretary OFP 10 100
NOMSECCORP corporate-nominee-secretary P 10 100
LLPDESMEM llp-designated-member FCDR 10 100
LLPDESMEMCORP corporate-llp-designated-member - 10 100
LLPMEM llp-member FCDR 20 200
LLPMEMCORP corporate-llp-member - 20 200
MEMADMORG member-of-an-administrative-organ OFCDR 10 100
MEMADMORGCORP corporate-member-of-an-administrative-organ - 10 100
MEMMANORG member-of-a-management-organ OFCDR 20 200
MEMMANORGCORP corporate-member-of-a-management-organ - 20 200
MEMSUPORG member-of-a-supervisory-organ OFCDR 30 300
MEMSUPORGCORP corporate-member-of-a-supervisory-organ - 30 300
MANOFF managing-officer OFCDRM 2 2
MANOFFCORP corporate-managing-officer AMK 2 2
LPGENPART general-partner-in-a-limited-partnership OFCDR 10 100
LPGENPARTCORP corporate-general-partner-in-a-limited-partnership A 20 200
LPLIMPART limited-partner-in-a-limited-partnership OFCDR 30 300
LPLIMPARTCORP corporate-limited-partner-in-a-limited-partnership A 40 400
EEIGMAN manager-of-an-eeig - 50 500
EEIGMANCORP corporate-manager-of-an-eeig - 50 500
PERSAUTHA person-authorised-to-accept - 50 500
PERSAUTHR person-authorised-to-represent R 50 500
PERSAUTHRA person-authorised-to-represent-and-accept R 50 500
CIC cic-manager - 50 500
FACTOR judicial-factor - 50 500
RECMAN receiver-and-manager - 50 500
""".strip().splitlines()
STATUSES = """
0=active 1=dissolved 2=liquidation 3=receivership 4=converted-closed 5=active 7=converted-closed 8=open 9=closed
A=receivership AA=active AB=active AC=registered AD=removed C=insolvency-proceedings E=insolvency-proceedings
F=receivership G=receivership H=insolvency-proceedings I=voluntary-arrangement J=insolvency-proceedings
K=insolvency-proceedings L=insolvency-proceedings M=administration N=insolvency-proceedings O=insolvency-proceedings
P=insolvency-proceedings Q=active R=dissolved S=insolvency-proceedings T=administration U=insolvency-proceedings
V=insolvency-proceedings W=insolvency-proceedings X=converted-closed Z=converted-closed
"""
SAME_NAMED = ("address_line_1", "address_line_2", "locality", "region", "postal_code", "po_box", "country")
REGISTRATION = {
    key: key.upper() for key in ("legal_authority", "legal_form", "place_registered", "registration_number")
}
VERIFIED = [f"appointment_verification_{part}_on" for part in ("start", "end", "statement_due")] + [
    "identity_verified_on"
]


def address_in(mark):
    return {key: mark + key for key in (*SAME_NAMED, "premise", "care_of_name", "usual_country_of_residence")}


def address_out(mark):
    return {key: mark + key for key in SAME_NAMED} | {"premises": mark + "premise", "care_of": mark + "care_of_name"}


EVERYTHING = {
    "previous_officer_id": "3001237435",
    "internal_id": "3001237435",
    "external_number": "n1",
    "company_name": "Quarry Ltd",
    "title": " dr ",
    "forename": "Zoë",
    "middle_name": "",
    "honours": "OBE",
    "appt_date_prefix": "y",
    "nationality": "Welsh,Irish",
    "occupation": "mason",
    "previous_name_array": [{"previous_forename": "Z", "previous_surname": "Old"}, {"previous_surname": ""}],
    "date_of_birth": "19700315",
    "secure_director": "Y",
    "responsibilities": "all",
    "contact_details": {"contact_name": "Desk"},
    "service_address": address_in("s"),
    "usual_residential_address": address_in("r"),
    "principal_office_address": address_in("p"),
    "service_address_same_as_registered_address": "Y",
    "residential_address_same_as_service_address": "N",
    "contribution_currency_type": "GBP",
    "contribution_currency_value": "1.00",
    "officer_role": "unused",
    "unknown": {"nested": [1]},
}


@pytest.mark.parametrize("row", ROLES)
def test_each_role_gives_its_whole_body(row):
    kind, role, flags, active, resigned = row.split()
    corporate = kind.endswith("CORP")

    def given(flag, value):
        return value if flag in flags else None

    sensitive = {
        "usual_residential_address": given("R", address_out("r")),
        "residential_address_is_same_as_service_address": given("R", False),
        "date_of_birth": given("D", {"day": 15, "month": 3, "year": 1970}),
    }
    person = {"title": " dr ", "forename": "Zoë", "other_forenames": "", "surname": "Confidential", "honours": "OBE"}
    officer = EVERYTHING | {"kind": kind.removesuffix("CORP"), "corporate_ind": "Y" if corporate else "N"}
    links = {"self": f"/officers/{HASHED}", "appointments": f"/officers/{HASHED}/appointments"}
    assert put(**officer) == {
        "external_data": {
            "internal_id": "3001237435",
            **dict.fromkeys(("appointment_id", "officer_id", "previous_officer_id"), HASHED),
            "company_number": "SC123456",
            "company_name": "Quarry Ltd",
            "company_status": "active",
            "sensitive_data": given("R", sensitive),
            "data": {
                "officer_role": role,
                "person_number": "n1",
                "company_name": "Confidential" if corporate else None,
                **(dict.fromkeys(person) if corporate else person),
                "is_pre_1992_appointment": "P" in flags,
                "appointed_on": None if "P" in flags else [2020, 1, 2],
                "appointed_before": given("P", [2020, 1, 2]),
                "resigned_on": None,
                "nationality": given("O", "Welsh,Irish"),
                "occupation": given("O", "mason"),
                "former_names": given("F", [{"forenames": "Z", "surname": "Old"}, {"forenames": None, "surname": ""}]),
                "service_address": address_out("s"),
                "service_address_is_same_as_registered_office_address": True,
                "country_of_residence": given("C", "susual_country_of_residence"),
                "is_secure_officer": given("R", True),
                "principal_office_address": given("A", address_out("p")),
                "responsibilities": given("M", "all"),
                "contact_details": given("K", {"contact_name": "Desk"}),
                "identification": None,
                "identity_verification_details": None,
                "company_number": "SC123456",
                "contribution_currency_type": "GBP",
                "contribution_currency_value": "1.00",
                "contribution_sub_types": None,
                "links": [{"self": f"/company/SC123456/appointments/{HASHED}", "officer": links}],
            },
        },
        "internal_data": {
            "delta_at": 1709251198.123,
            "updated_at": [2024, 2, 28],
            "updated_by": None,
            "officer_role_sort_order": int(active),
        },
    }
    gone = put(**officer, resignation_date="20210304")
    assert gone["internal_data"]["officer_role_sort_order"] == int(resigned)
    assert gone["external_data"]["data"]["resigned_on"] == [2021, 3, 4]


def test_there_are_no_other_roles_or_statuses():
    assert set(tables.ROLES) == {row.split()[0] for row in ROLES}
    assert set(tables.COMPANY_STATUSES) == {pair.split("=")[0] for pair in STATUSES.split()}


def test_each_status():
    expected = dict(pair.split("=") for pair in STATUSES.split())
    assert {code: put(status=code)["external_data"]["company_status"] for code in expected} == expected


def test_a_kind_loses_its_spaces_and_gains_corp_once():
    assert data(kind=" NOM DIR ")["officer_role"] == "nominee-director"
    assert data(kind="DIR CORP", corporate_ind="y")["officer_role"] == "corporate-director"


def test_names_follow_corporate_ind_and_not_the_role():
    found = data(kind="DIRCORP", corporate_ind="yes")
    assert (found["officer_role"], found["surname"], found["company_name"]) == (
        "corporate-director",
        "Confidential",
        None,
    )


def test_an_officer_with_few_keys_still_has_every_key():
    body = put()["external_data"]
    assert body["data"].keys() == data(**EVERYTHING).keys()
    assert (body["previous_officer_id"], body["sensitive_data"], body["data"]["former_names"]) == (
        HASHED_ABSENCE,
        None,
        None,
    )
    assert (
        body["data"]["is_pre_1992_appointment"]
        is body["data"]["service_address_is_same_as_registered_office_address"]
        is False
    )


def test_an_object_of_nulls_is_null_but_empty_values_count():
    assert data(service_address={"usual_country_of_residence": "Wales", "region": None})["service_address"] is None
    assert data(service_address={"region": ""})["service_address"]["region"] == ""
    assert data(kind="MANOFFCORP", contact_details={})["contact_details"] == {"contact_name": None}
    assert data(identity_verification_details={})["identity_verification_details"] is None
    assert data(identity_verification_details={"anti_money_laundering_supervisory_bodies": []})[
        "identity_verification_details"
    ]
    assert put(residential_address_same_as_service_address="no")["external_data"]["sensitive_data"] is not None


def test_a_former_name_with_neither_part_is_dropped():
    names = [{"previous_timestamp": "1"}, None, {"previous_forename": "A"}]
    assert data(previous_name_array=names)["former_names"] == [{"forenames": "A", "surname": None}]
    assert data(previous_name_array=[{}])["former_names"] == []


def test_three_valued_flags():
    expected = {
        **dict.fromkeys(["Y", "t", "1", "ON", "Yes", "TRUE", True], True),
        **dict.fromkeys(["n", "F", "0", "off", "NO", "False", False], False),
        **dict.fromkeys(["", " y", "2", None], None),
    }
    assert {given: data(secure_director=given)["is_secure_officer"] for given in expected} == expected


def test_the_first_kind_of_identification_wins():
    kinds = [
        ("limited_partnership_corporate_partner", "limited-partnership-corporate-partner"),
        (
            "registered_overseas_entity_corporate_managing_officer",
            "registered-overseas-entity-corporate-managing-officer",
        ),
        ("UK_limited_company", "uk-limited-company"),
        ("non_EEA", "non-eea"),
        ("other_corporate_body_or_firm", "other-corporate-body-or-firm"),
        ("EEA", "eea"),
    ]
    held = {}
    for key, name in kinds:
        held[key] = REGISTRATION | {"register_location": "Here"}
        expected = {"identification_type": name, "register_location": "Here" if len(held) == 1 else None}
        assert data(identification=held)["identification"] == REGISTRATION | expected
    assert data(identification={"EEA": None, "non_EEA": {}})["identification"]["identification_type"] == "non-eea"
    assert data(identification={"non_eea": REGISTRATION})["identification"] is None


def test_identity_verification():
    copied = {
        "preferred_name": "Zo",
        "authorised_corporate_service_provider_name": "Agents",
        "anti_money_laundering_supervisory_bodies": ["One", "Two"],
    }
    given = copied | {key: f"2025010{day}" for day, key in enumerate(VERIFIED, 1)}
    found = data(identity_verification_details=given | {"appointment_verification_statement_date": "unused"})
    assert found["identity_verification_details"] == copied | {
        key: [2025, 1, day] for day, key in enumerate(VERIFIED, 1)
    }


def test_contributions():
    given = [{"sub_type": code} for code in ("5", "4", 3, "2", "1", "6", None)]
    names = ["any-other-asset", "services-or-goods", "shares", "land-or-property", "money"]
    assert data(contribution_sub_types=given)["contribution_sub_types"] == [
        *({"sub_type": name} for name in names),
        None,
        None,
    ]
    assert data(contribution_sub_types=[])["contribution_sub_types"] == []


@pytest.mark.parametrize("literal", ["1.50", "1e3", "12345678901234567890123", "-7", "true", "false"])
def test_a_number_or_boolean_is_read_as_its_text(literal):
    [call] = calls(json.dumps(upsert(title="@")).replace('"@"', literal))
    assert json.loads(call.body)["external_data"]["data"]["title"] == literal


def test_dates_and_times():
    dates = {"20230231": [2023, 2, 28], "20240230": [2024, 2, 29], "19000229": [1900, 2, 28], "00010431": [1, 4, 30]}
    assert {given: data(appointment_date=given)["appointed_on"] for given in dates} == dates
    days = {
        "20230615235959 and more": [2023, 6, 15],
        "20230615240000": [2023, 6, 16],
        "20230231240000": [2023, 3, 1],
        "99991231240000": [10000, 1, 1],
    }
    assert {given: put(changed_at=given)["internal_data"]["updated_at"] for given in days} == days
    instants = {"20140925171003950844": 1411665003.95, "19700101000000001999": 0.001, "19700231240000000": 59 * 86400}
    assert {given: put(delta_at=given)["internal_data"]["delta_at"] for given in instants} == instants


BAD_DATES = ["", "2020010", "00000101", "20200001", "20201301", "20200100", "20200132", "2020-1-2", "\uff120200102"]
BAD_TIMES = ["120060", "126000", "250000", "240001", "240100", "12 000"]


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("appointment_date", [*BAD_DATES, "202001021", "20200102\n", None]),
        ("resignation_date", BAD_DATES),
        ("date_of_birth", BAD_DATES[1:]),
        ("changed_at", [*(day + "121314" for day in BAD_DATES), *("20200102" + time for time in BAD_TIMES), None]),
        ("delta_at", [*(day + "121314000" for day in BAD_DATES), *(f"20200102{time}000" for time in BAD_TIMES)]),
        ("delta_at", ["2020010212131400", "20200102240000001", None]),
        ("kind", ["dir", "BARON", "", "CICCORP", "PERSAUTHACORP", None]),
        ("corporate_ind", [None]),
        ("status", ["q", "6", "", None]),
        ("internal_id", [None]),
        ("officer_id", [None]),
        ("company_number", [None, "", "..", "1/../2", "1?a", "1#", "1 2", "1%2f", "1\n"]),
        ("surname", [{"Confidential": 1}, ["Confidential"]]),
        ("officer_role", [{}]),
        ("service_address", ["Confidential", []]),
        ("previous_name_array", ["Confidential", {}]),
    ],
)
def test_what_can_never_succeed_is_a_bad_message_that_names_its_key(key, values):
    for value in values:
        with pytest.raises(BadMessage, match=key) as refusal:
            put(**{key: value})
        assert "Confidential" not in str(refusal.value) and "2020" not in str(refusal.value)


@pytest.mark.parametrize("key", VERIFIED)
def test_an_empty_verification_date_is_bad(key):
    with pytest.raises(BadMessage, match=key):
        put(identity_verification_details={key: ""})


def test_a_birth_date_that_is_empty_or_not_wanted_is_not_read():
    assert put(date_of_birth="")["external_data"]["sensitive_data"] is None
    assert put(kind="SEC", date_of_birth="never")["external_data"]["sensitive_data"] is None


@pytest.mark.parametrize(
    "text",
    ["", "null", "[]", "{}", '{"Officers": []}', '{"officers": null}', '{"officers": [null]}', '{"x":' + "[" * 100_000],
    ids=lambda text: text[:20],
)
def test_an_unreadable_delta_is_a_bad_message(text):
    with pytest.raises(BadMessage):
        calls(text)


def test_officers_are_sent_in_order_up_to_the_first_bad_one():
    found = calls_for(envelope(upsert(OFFICER | {"company_number": "2"}, OFFICER | {"kind": None}, OFFICER)), {})
    assert [next(found).path.split("/")[2] for _ in range(2)] == ["SC123456", "2"]
    with pytest.raises(BadMessage):
        next(found)
    assert calls({"officers": []}) == []


def test_a_deletion():
    headers = {"X-Request-Id": "request-1", "X-DELTA-AT": DELTA_AT, "X-OFFICER-ID": HASHED_ABSENCE}
    path = f"/company/SC123456/appointments/{HASHED}/full_record"
    assert calls(DELETION | {"officer_id": None}, delete=True) == [("DELETE", path, headers, None)]


@pytest.mark.parametrize(
    ("key", "value"),
    [("internal_id", None), ("company_number", None), ("delta_at", None), ("delta_at", " "), ("delta_at", "1\r\nA: b")],
)
def test_a_deletion_that_can_never_succeed(key, value):
    with pytest.raises(BadMessage, match=key):
        calls(DELETION | {key: value}, delete=True)


def test_a_request_id_cannot_add_a_header():
    with pytest.raises(BadMessage, match="context_id"):
        calls(upsert(), context_id="a\r\nAuthorization: b")

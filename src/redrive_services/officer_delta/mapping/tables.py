"""The mappings from the register's codes to the API's words."""

from typing import NamedTuple

# A role's flags say which of an officer's details it keeps.
OCCUPATION = "O"  # and nationality
FORMER_NAMES = "F"
COUNTRY_OF_RESIDENCE = "C"
DATE_OF_BIRTH = "D"
RESIDENTIAL_ADDRESS = "R"  # and the secure-officer mark
PRE_1992 = "P"
PRINCIPAL_OFFICE = "A"
RESPONSIBILITIES = "M"
CONTACT_DETAILS = "K"

# fmt: off
# Kind, role, then (flags, sort order if active, if resigned) for a person and for the kind with CORP appended.
_KINDS = [
    ("DIR",        "director",                                  ("OFCDRP", 20, 200), ("P",   20, 200)),
    ("NOMDIR",     "nominee-director",                          ("OFCDRP", 20, 200), ("P",   20, 200)),
    ("SEC",        "secretary",                                 ("OFP",    10, 100), ("P",   10, 100)),
    ("NOMSEC",     "nominee-secretary",                         ("OFP",    10, 100), ("P",   10, 100)),
    ("LLPDESMEM",  "llp-designated-member",                     ("FCDR",   10, 100), ("",    10, 100)),
    ("LLPMEM",     "llp-member",                                ("FCDR",   20, 200), ("",    20, 200)),
    ("MEMADMORG",  "member-of-an-administrative-organ",         ("OFCDR",  10, 100), ("",    10, 100)),
    ("MEMMANORG",  "member-of-a-management-organ",              ("OFCDR",  20, 200), ("",    20, 200)),
    ("MEMSUPORG",  "member-of-a-supervisory-organ",             ("OFCDR",  30, 300), ("",    30, 300)),
    ("MANOFF",     "managing-officer",                          ("OFCDRM",  2,   2), ("AMK",  2,   2)),
    ("LPGENPART",  "general-partner-in-a-limited-partnership",  ("OFCDR",  10, 100), ("A",   20, 200)),
    ("LPLIMPART",  "limited-partner-in-a-limited-partnership",  ("OFCDR",  30, 300), ("A",   40, 400)),
    # The original has no sort order for these two. They get that of the other minor roles.
    ("EEIGMAN",    "manager-of-an-eeig",                        ("",       50, 500), ("",    50, 500)),
    ("PERSAUTHA",  "person-authorised-to-accept",               ("",       50, 500), None),
    ("PERSAUTHR",  "person-authorised-to-represent",            ("R",      50, 500), None),
    ("PERSAUTHRA", "person-authorised-to-represent-and-accept", ("R",      50, 500), None),
    ("CIC",        "cic-manager",                               ("",       50, 500), None),
    ("FACTOR",     "judicial-factor",                           ("",       50, 500), None),
    ("RECMAN",     "receiver-and-manager",                      ("",       50, 500), None),
]
# fmt: on

_STATUS_CODES = {
    "active": "0 5 Q AA AB",
    "dissolved": "1 R",
    "converted-closed": "4 7 X Z",
    "liquidation": "2",
    "receivership": "3 A F G",
    "open": "8",
    "closed": "9",
    "insolvency-proceedings": "C E H J K L N O P S U V W",
    "voluntary-arrangement": "I",
    "administration": "M T",
    "removed": "AD",
    "registered": "AC",
}

# The first key that an officer has wins.
IDENTIFICATION_TYPES = {
    "EEA": "eea",
    "other_corporate_body_or_firm": "other-corporate-body-or-firm",
    "non_EEA": "non-eea",
    "UK_limited_company": "uk-limited-company",
    "registered_overseas_entity_corporate_managing_officer": "registered-overseas-entity-corporate-managing-officer",
    "limited_partnership_corporate_partner": "limited-partnership-corporate-partner",
}
HAS_REGISTER_LOCATION = "limited_partnership_corporate_partner"

CONTRIBUTION_SUB_TYPES = {
    "1": "money",
    "2": "land-or-property",
    "3": "shares",
    "4": "services-or-goods",
    "5": "any-other-asset",
}

TRUTH = {
    **dict.fromkeys(("y", "t", "1", "on", "yes", "true"), True),
    **dict.fromkeys(("n", "f", "0", "no", "off", "false"), False),
}


class Role(NamedTuple):
    """An officer's role: its name in the API, the details that it keeps, and its sort orders."""

    name: str
    flags: str
    active_order: int
    resigned_order: int


ROLES = {
    **{kind: Role(name, *person) for kind, name, person, _ in _KINDS},
    **{f"{kind}CORP": Role(f"corporate-{name}", *corporate) for kind, name, _, corporate in _KINDS if corporate},
}
COMPANY_STATUSES = {code: status for status, codes in _STATUS_CODES.items() for code in codes.split()}

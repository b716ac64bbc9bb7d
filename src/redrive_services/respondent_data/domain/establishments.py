"""The platform's kinds of establishment, and the type of case that each implies."""

OTHER = "OTHER"

_CODES = {
    "HH": "HOUSEHOLD, SHELTERED ACCOMMODATION, RESIDENTIAL CARAVAN, RESIDENTIAL BOAT",
    "SPG": "MILITARY SFA, MILITARY US SFA, EMBASSY, ROYAL HOUSEHOLD, CARAVAN, MARINA, TRAVELLING PERSONS, "
    "TRANSIENT PERSONS",
    "CE": "HALL OF RESIDENCE, CARE HOME, HOSPITAL, HOSPICE, BOARDING SCHOOL, LOW/MEDIUM SECURE MENTAL HEALTH, "
    "HIGH SECURE MENTAL HEALTH, HOTEL, YOUTH HOSTEL, HOSTEL, MILITARY SLA, MILITARY US SLA, RELIGIOUS COMMUNITY, "
    "RESIDENTIAL CHILDRENS HOME, EDUCATION OTHER, PRISON, IMMIGRATION REMOVAL CENTRE, APPROVED PREMISES, "
    "ROUGH SLEEPER, STAFF ACCOMMODATION",
}
CASE_TYPES = {code: case_type for case_type, codes in _CODES.items() for code in codes.split(", ")}


def code_of(text: str) -> str:
    """Returns the platform's code for a kind of establishment, or OTHER if it is unknown."""
    return code if (code := text.upper()) in CASE_TYPES else OTHER


def name_of(text: str) -> str:
    """Returns a kind of establishment as the API names it, such as CARE_HOME."""
    return code_of(text).replace(" ", "_").replace("/", "_OR_")

"""A made-up catalogue, with which every page of the web site works until the real one is given."""

from redrive_services.respondent_data.domain.products import Channel, Group, Product

# Each kind has the start of its codes, its group, channel and handler, and the start of its descriptions.
_KINDS: list[tuple[str, Group, Channel, str, str]] = [
    ("CODE_SMS", "UAC", "SMS", "NOTIFY", "Access code by text"),
    ("CODE_POST", "UAC", "POST", "PRINT", "Access code by letter"),
    ("FORM", "QUESTIONNAIRE", "POST", "QM", "Paper form"),
    ("CONTINUATION", "CONTINUATION", "POST", "QM", "Continuation form"),
    ("LARGE_PRINT", "LARGE_PRINT", "POST", "PRINT", "Large-print form"),
    ("EASY_READ", "EASY_READ", "POST", "PRINT", "Easy-read guide"),
    ("TRANSLATION", "TRANSLATION", "POST", "PRINT", "Translated guide"),
    ("INVITE", "INVITE", "POST", "PRINT", "Invitation"),
]
_READERS = [("H", False, "a household"), ("I", True, "one person")]
# When a search finds several products, the web site picks one by its language.
_EDITIONS = [
    ("E", "E", "E", "England"),
    ("W", "W", "E", "Wales, in English"),
    ("WW", "W", "W", "Wales, in Welsh"),
    ("N", "N", "E", "Northern Ireland"),
]

STAND_IN_PRODUCTS = [
    Product(
        fulfilment_code=f"{kind}_{reader}_{edition}",
        product_group=group,
        description=f"{what} for {whom} ({where})",
        language=language,
        case_types=("HH", "SPG", "CE"),
        individual=individual,
        regions=(region,),
        delivery_channel=channel,
        handler=handler,
    )
    for kind, group, channel, handler, what in _KINDS
    for reader, individual, whom in _READERS
    for edition, region, language, where in _EDITIONS
]

"""What each request does, once its fields are valid."""

from functools import partial

from msgspec.structs import asdict, replace

from redrive import GuardError
from redrive_services.respondent_data.backend import Backend
from redrive_services.respondent_data.domain import events, linking
from redrive_services.respondent_data.domain.forms import (
    AddressChange,
    AddressForm,
    Fulfilment,
    PostFulfilment,
    SmsFulfilment,
    SurveyLaunch,
    Webform,
)
from redrive_services.respondent_data.domain.model import NO_UPRN, Contact, is_key, latest
from redrive_services.respondent_data.domain.products import Channel
from redrive_services.respondent_data.domain.refusals import BadRequest, NotFound
from redrive_services.respondent_data.web.errors import OrderInDoubt
from redrive_services.respondent_data.web.views import View, case_view, plain_uprn, uac_view


async def authenticate(backend: Backend, uac_hash: str) -> View:
    """Looks a UAC up, and announces that it was used."""
    uac, case = await backend.store.uac(uac_hash) if is_key(uac_hash) else (None, None)
    if uac is None:
        raise NotFound(linking.NO_UAC)
    await backend.write(backend.store.announce, [events.respondent_authenticated(uac, case)])
    return uac_view(uac, case)


async def link(backend: Backend, uac_hash: str, form: AddressForm) -> View:
    """Links a UAC to a case at the address, creating cases where needed."""
    if not is_key(uac_hash):
        raise NotFound(linking.NO_UAC)
    decide = partial(linking.link, form, backend.settings.collection_exercise_id)
    change = await backend.write(backend.store.change, form.uprn, uac_hash, decide)
    assert change.uac
    return uac_view(change.uac, change.case)


async def find_case(backend: Backend, uprn: str) -> View:
    """Returns the latest valid case at an address."""
    if uprn != NO_UPRN and (case := latest(await backend.store.cases_at(uprn), valid_only=True)):
        return case_view(case)
    raise NotFound("Failed to retrieve Case")


async def create_case(backend: Backend, form: AddressForm) -> View:
    """Returns the address's latest case, which is created if there is none."""
    decide = partial(linking.create, form, backend.settings.collection_exercise_id)
    return case_view((await backend.write(backend.store.change, form.uprn, None, decide)).case)


async def change_address(backend: Backend, form: AddressChange) -> View:
    """Announces a corrected address. The platform decides whether to accept it, so the store is left as it is."""
    if not (case := await backend.store.case(form.case_id)):
        raise NotFound("Failed to retrieve Case for caseId: {}")
    if plain_uprn(case.address.uprn) != form.uprn:
        raise BadRequest("The UPRN of the referenced Case and the provided Address UPRN must be matching")
    address = replace(case.address, **{name: value for name, value in asdict(form).items() if name != "case_id"})
    await backend.write(backend.store.announce, [events.address_modified(case, address)])
    return case_view(replace(case, address=address))


async def order_by_sms(backend: Backend, form: SmsFulfilment) -> None:
    """Orders products to be sent by text message."""
    await _order(backend, form, "SMS", Contact(tel_no=form.tel_no))


async def order_by_post(backend: Backend, form: PostFulfilment) -> None:
    """Orders products to be sent by post."""
    await _order(backend, form, "POST", Contact(form.title, form.forename, form.surname))


async def _order(backend: Backend, form: Fulfilment, channel: Channel, contact: Contact) -> None:
    if not (case := await backend.store.case(form.case_id)):
        raise NotFound(f"Case not found: {form.case_id}")
    found = [backend.products.compatible(code, channel, case.address.region) for code in form.fulfilment_codes]
    products = [product for product in found if product]
    if len(products) < len(found):
        raise BadRequest("Compatible product cannot be found")
    named = (contact.forename or "").strip() and (contact.surname or "").strip()
    if channel == "POST" and not named and any(product.individual for product in products):
        raise BadRequest(
            "The fulfilment is for an individual so none of the following fields can be empty: 'forename' and 'surname'"
        )
    for product in products:
        await backend.limiter.fulfilment(product, case, contact.tel_no, form.client_ip)
    requests = [
        events.fulfilment_requested(product.fulfilment_code, case, contact, individual=bool(product.individual))
        for product in products
    ]
    try:
        await backend.write(backend.store.announce, requests)
    except GuardError as error:
        raise OrderInDoubt(error) from None


async def launch_survey(backend: Backend, form: SurveyLaunch) -> None:
    """Announces that a questionnaire was opened, unless load is being shed."""
    await backend.limiter.survey_launch(form.client_ip)
    launched = events.survey_launched(form.questionnaire_id, form.case_id, form.agent_id)
    await backend.write(backend.store.announce, [launched])


async def send_webform(backend: Backend, form: Webform) -> None:
    """E-mails a web form, unless its sender is over the rate limit."""
    await backend.limiter.webform(form.client_ip)
    await backend.notify.send(form)

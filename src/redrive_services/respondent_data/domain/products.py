"""The catalogue of what a respondent can order."""

import codecs
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from redrive import ConfigError
from redrive_services.respondent_data.domain.forms import CaseType, Region
from redrive_services.respondent_data.domain.model import Shape

Channel = Literal["POST", "SMS"]
Group = Literal["EASY_READ", "INVITE", "QUESTIONNAIRE", "CONTINUATION", "UAC", "LARGE_PRINT", "TRANSLATION"]


class Product(Shape):
    """Something that a respondent can order, such as a paper questionnaire."""

    fulfilment_code: str
    product_group: Group | None = None
    description: str | None = None
    language: str | None = None
    case_types: tuple[str, ...] = ()
    individual: bool | None = None
    regions: tuple[str, ...] = ()
    delivery_channel: Channel | None = None
    handler: str | None = None


class _Audience(Shape):
    request_channels: tuple[str, ...] = ()


class Filter(Shape):
    """The conditions of a search for products. `None` matches anything."""

    case_type: CaseType | None = None
    region: Region | None = None
    delivery_channel: Channel | None = None
    individual: bool | None = None
    product_group: Group | None = None


def read_products(path: Path) -> list[Product]:
    """Returns the products in a JSON file that respondents may order, or raises `ConfigError`."""
    try:
        text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        products = msgspec.json.decode(text, type=list[Product])
        audiences = msgspec.json.decode(text, type=list[_Audience])
    except OSError as error:
        raise ConfigError(f"Cannot read the products in {path}: {error.strerror}. Check PRODUCTSJSONPATH.") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} must be a JSON array of products, saved as UTF-8: {error}.") from None
    for code, count in Counter(product.fulfilment_code for product in products).items():
        if count > 1:
            raise ConfigError(f"{path} lists the fulfilmentCode {code!r} {count} times. Keep one.")
    return [product for product, audience in zip(products, audiences, strict=True) if "RH" in audience.request_channels]


class Catalogue:
    """The products that can be ordered through this service."""

    def __init__(self, products: Iterable[Product]) -> None:
        self._products = {product.fulfilment_code: product for product in products}

    def search(self, wanted: Filter) -> list[Product]:
        """Returns the products that match, in the file's order."""
        return [
            product
            for product in self._products.values()
            if wanted.case_type in (None, *product.case_types)
            and wanted.region in (None, *product.regions)
            and wanted.delivery_channel in (None, product.delivery_channel)
            and wanted.individual in (None, product.individual)
            and wanted.product_group in (None, product.product_group)
        ]

    def compatible(self, code: str, channel: Channel, region: str | None) -> Product | None:
        """Returns the product with this code, if it is delivered by this channel in this region."""
        product = self._products.get(code)
        return product if product and product.delivery_channel == channel and region in product.regions else None

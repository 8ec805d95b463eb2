"""Checks a MongoDB URL without connecting, and says what is wrong without quoting it."""

import re
from typing import Any

from pydantic import SecretStr
from pymongo.errors import PyMongoError
from pymongo.uri_parser import parse_uri

_URL_EXAMPLE = "mongodb://host:27017/database"


def check_mongo_url(secret: SecretStr) -> SecretStr:
    url = secret.get_secret_value().strip()
    scheme, _, rest = url.partition("://")
    if scheme not in ("mongodb", "mongodb+srv"):
        raise ValueError(f"It must start with mongodb:// or mongodb+srv://, as in {_URL_EXAMPLE}")
    address, _, query = rest.partition("?")
    options = [option for option in re.split("[&;]", query) if option]
    parsed = _parse_offline(address, options)
    if parsed is None or "@" in address.partition("/")[2]:
        raise ValueError(_url_fault(address, options))
    if scheme == "mongodb+srv" and re.search("[:,]", address.rpartition("@")[2]):
        raise ValueError("A mongodb+srv:// URL takes one host name and no port.")
    if parsed["options"].get("w") == 0:
        raise ValueError("With w=0 MongoDB confirms no write, so jobs could be lost. Remove it.")
    return SecretStr(url)


def _url_fault(address: str, options: list[str]) -> str:
    credentials = "?".join([address, *options]).rpartition("@")[0]
    if credentials.count(":") > 1 or re.search("[@/?]|%(?![0-9a-fA-F]{2})", credentials):
        return (
            "Its user name or password seems to hold a character that must be escaped. Type %40 "
            "for @, %2F for /, %3A for :, %3F for ? and %25 for %, as urllib.parse.quote_plus "
            "does. If they hold none, check the options."
        )
    if _parse_offline(address, []) is None:
        return f"Check its user name, host, port and database name against {_URL_EXAMPLE}"
    for count, option in enumerate(options, start=1):
        if _parse_offline(address, options[:count]) is None:
            return (
                f"Its option {option.partition('=')[0]!r} is unknown, has a wrong value, conflicts "
                "with another or names a file that cannot be read. Correct or remove it."
            )
    return f"Check it against {_URL_EXAMPLE}"


def _parse_offline(address: str, options: list[str]) -> dict[str, Any] | None:
    """Parse a URL with the driver, or return None. Its errors may quote a password."""
    # Read as a plain URL, because the driver would look an SRV name up in the DNS.
    plain = "&".join(option for option in options if not option.lower().startswith("srv"))
    try:
        return parse_uri(f"mongodb://{address}?{plain}")
    except (PyMongoError, ValueError, TypeError, OSError):
        return None

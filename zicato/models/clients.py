"""Each provider's official client, with the key that is meant for its server and no other."""

import contextlib
import importlib
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from zicato.base.errors import InvalidInput, missing_extra
from zicato.base.redact import learn_secret, learn_secrets
from zicato.models.calls import ModelSpec

NO_KEY = "none"  # the SDKs insist on one
AZURE_API_VERSION = "2025-04-01-preview"  # the newest dated one; reasoning models need a preview

# For each provider: the variable that names its usual server, and the vendor's own hosts.
_HOMES = {
    "anthropic": ("ANTHROPIC_BASE_URL", r"api\.anthropic\.com"),
    "openai": ("OPENAI_BASE_URL", r"api\.openai\.com"),
    "azure": ("AZURE_OPENAI_ENDPOINT", r".*\.(openai|cognitiveservices|services\.ai)\.azure\.com"),
    "bedrock": (
        "ANTHROPIC_BEDROCK_BASE_URL",
        r"bedrock-runtime\.[a-z]{2}[a-z-]+\d\.amazonaws\.com",
    ),
    "vertex": ("ANTHROPIC_VERTEX_BASE_URL", r"[a-z0-9-]*aiplatform[a-z.]*\.googleapis\.com"),
}
_READ_BY_SDKS = ("ANTHROPIC_", "OPENAI_", "AZURE_OPENAI_")


def anthropic_client(spec: ModelSpec) -> Any:
    import anthropic

    try:
        with _credentials(spec) as key:
            client = anthropic.AsyncAnthropic(api_key=key, base_url=spec.base_url, max_retries=0)
    except anthropic.AnthropicError as error:  # a profile that is named, and cannot be read
        raise InvalidInput(str(_no_key(spec, "ANTHROPIC_API_KEY")), str(error)) from None
    if not (client.api_key or client.auth_token or client.credentials):
        raise _no_key(spec, "ANTHROPIC_API_KEY")
    return client


def bedrock_client(spec: ModelSpec) -> Any:
    import anthropic

    _require(spec, "botocore", "bedrock")
    with _credentials(spec) as key:
        try:
            return anthropic.AsyncAnthropicBedrock(
                api_key=key, aws_region=spec.region, base_url=spec.base_url, max_retries=0
            )
        except ValueError as error:
            raise InvalidInput(f"{spec.model}: set region beside it: {error}") from None


def vertex_client(spec: ModelSpec) -> Any:
    import anthropic

    region = spec.region or os.environ.get("CLOUD_ML_REGION") or "global"
    project = spec.project or os.environ.get("ANTHROPIC_VERTEX_PROJECT_ID")
    if not project:
        raise InvalidInput(
            f"{spec.model} needs a Google Cloud project: set project beside it, "
            "or ANTHROPIC_VERTEX_PROJECT_ID"
        )
    with _credentials(spec) as token:
        if not token:
            _require(spec, "google.auth", "vertex")
        return anthropic.AsyncAnthropicVertex(
            access_token=token,
            region=region,
            project_id=project,
            base_url=spec.base_url,
            max_retries=0,
        )


def openai_client(spec: ModelSpec) -> Any:
    _require(spec, "openai", "openai")
    import openai

    url = spec.base_url or os.environ.get("OPENAI_BASE_URL") or None
    with _credentials(spec) as named:
        key = named or os.environ.get("OPENAI_API_KEY")
        if not key and (not url or is_vendors("openai", url)):
            raise _no_key(spec, "OPENAI_API_KEY")
        return openai.AsyncOpenAI(api_key=key or NO_KEY, base_url=url, max_retries=0)


def azure_client(spec: ModelSpec) -> Any:
    _require(spec, "openai", "openai")
    import openai

    endpoint = spec.base_url or os.environ.get("AZURE_OPENAI_ENDPOINT")
    if not endpoint:
        raise InvalidInput(
            f"{spec.model} needs its resource's endpoint: set base_url beside it, "
            "or AZURE_OPENAI_ENDPOINT"
        )
    # The portal also shows the endpoint with a path after it, which the client adds by itself.
    endpoint = re.sub(r"/openai(/v1|/deployments/.*)?/?$", "", endpoint)
    version = spec.api_version or os.environ.get("OPENAI_API_VERSION") or AZURE_API_VERSION
    with _credentials(spec) as key:
        try:
            return openai.AsyncAzureOpenAI(
                api_key=key, azure_endpoint=endpoint, api_version=version, max_retries=0
            )
        except openai.OpenAIError:
            raise _no_key(spec, "AZURE_OPENAI_API_KEY") from None


def is_vendors(provider: str, url: object) -> bool:
    parts = urlsplit(str(url))
    _, hosts = _HOMES[provider]
    return parts.scheme == "https" and bool(re.fullmatch(hosts, parts.hostname or ""))


@contextlib.contextmanager
def _credentials(spec: ModelSpec) -> Iterator[str | None]:
    """The key to build a client with; None leaves the SDK to find its usual credentials.

    Those are meant for the vendor, or for the URL that the environment gives beside them. For any
    other server they are hidden from the SDK, with the headers that it would read by itself.
    """
    key = os.environ.get(spec.api_key_env) if spec.api_key_env else None
    if spec.api_key_env and not key:
        raise _no_key(spec, spec.api_key_env)
    if key:
        learn_secret(key)  # its variable may have any name
    if spec.base_url:
        learn_secrets({}, {"base_url": spec.base_url})  # it may hold a key
    if _is_usual_server(spec):
        yield key
        return
    names = [name for name in os.environ if name.startswith(_READ_BY_SDKS)]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield key or NO_KEY
    finally:
        os.environ.update(hidden)


def _is_usual_server(spec: ModelSpec) -> bool:
    if not spec.base_url:
        return True
    given = urlsplit(spec.base_url.lower())
    if given.scheme not in ("http", "https"):
        raise InvalidInput(f"{spec.model}: its base_url must start with http:// or https://")
    variable, _ = _HOMES[spec.provider]
    usual = urlsplit(os.environ.get(variable, "").lower())
    is_named_in_environment = (given.scheme, given.netloc) == (usual.scheme, usual.netloc)
    return is_named_in_environment or is_vendors(spec.provider, spec.base_url)


def _require(spec: ModelSpec, module: str, extra: str) -> None:
    try:
        importlib.import_module(module)
    except ImportError:
        raise missing_extra(extra, f"the model {spec.model}") from None


def _no_key(spec: ModelSpec, variable: str) -> InvalidInput:
    return InvalidInput(f"{spec.model} has no key: set {variable}, in the environment or in .env")

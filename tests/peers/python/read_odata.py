"""Reads an ODP service with SAP's pyodata, and prints what it saw as JSON.

Arguments: URL USER PASSWORD ENTITY_SET. It subscribes, waits for a line of input, reads the
changes since, and ends the subscription.
"""

import json
import sys

import pyodata
import requests
from pyodata.v2.model import Config

url, user, password, name = sys.argv[1:]
session = requests.Session()
session.auth = (user, password)
session.trust_env = False
service = pyodata.Client(url, session, config=Config(retain_null=True))
properties = [each.name for each in service.schema.entity_set(name).entity_type.proprties()]


def read(request):
    """The rows of all pages, as text."""
    page = request.execute()
    rows = [[str(getattr(entity, each)) for each in properties] for entity in page]
    if page.next_url:
        rows += read(getattr(service.entity_sets, name).get_entities().next_url(page.next_url))
    return rows


def call(function):
    return getattr(service.functions, function + name).execute()[function + name]


session.headers["Prefer"] = "odata.track-changes,odata.maxpagesize=2"
print(json.dumps(read(getattr(service.entity_sets, name).get_entities())), flush=True)
sys.stdin.readline()

links = getattr(service.entity_sets, "DeltaLinksOf" + name)
(link,) = links.get_entities().execute()
print(json.dumps(read(links.get_entity(link.DeltaToken).nav("ChangesAfter").get_entities())))
calls = [call("SubscribedTo"), call("TerminateDeltasFor"), call("SubscribedTo")]
print(json.dumps([link.IsInitialLoad, *calls]))
